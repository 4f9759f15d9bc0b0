"""Unpaired translation between scanners: the CycleGAN."""
