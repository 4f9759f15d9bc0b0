from metaphase.errors import MetaphaseError


class TrainingError(MetaphaseError):
    """A recipe, data folder or output folder cannot be trained with."""
