"""The nuclei bundle: Voronoi labels, a UNet for each stain, and its two thresholds."""
