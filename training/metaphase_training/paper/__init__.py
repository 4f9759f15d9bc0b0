"""The mitosis paper as it was published, and checkpoints that were trained with its libraries."""
