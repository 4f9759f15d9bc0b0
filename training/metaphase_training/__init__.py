"""What makes bundles. Needs the `train` extra."""
