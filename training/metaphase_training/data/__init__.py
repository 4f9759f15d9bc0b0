"""Training images: sets on disk, crops, and augmentation."""
