"""Many images: what the inputs name, where each result goes, and running what is left to do."""
