"""The torch modules, each defined once, for training and for CUDA."""
