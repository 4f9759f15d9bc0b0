"""Nuclei in a stain without labels: normalise H&E, translate the labelled stain, and train on the result."""
