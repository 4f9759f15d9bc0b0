"""The mitosis bundle: detector, verifier, hard negatives and threshold."""
