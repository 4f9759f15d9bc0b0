"""Normalise -> posteriors -> centres."""
