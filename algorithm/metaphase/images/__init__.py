"""Any file -> pixels at a wanted µm/px; tissue; tiles."""
