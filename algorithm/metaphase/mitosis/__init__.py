"""Normalise -> propose -> verify."""
