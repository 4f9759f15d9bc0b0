"""Recipes: YAML files that pick networks and settings."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, TypeAdapter
from ruamel.yaml import YAML

from metaphase.errors import reported_as
from metaphase_training.errors import TrainingError
from metaphase_training.schema.fine_tuning import FineTuneRecipe
from metaphase_training.schema.mitosis import MitosisRecipe
from metaphase_training.schema.nuclei import NucleiRecipe
from metaphase_training.schema.paper import PaperRecipe
from metaphase_training.schema.transfer import ExperimentsRecipe, TransferRecipe

SHIPPED = Path(__file__).parent / "recipes"

AnyRecipe = Annotated[
    MitosisRecipe | PaperRecipe | FineTuneRecipe | NucleiRecipe | TransferRecipe | ExperimentsRecipe,
    Field(discriminator="task"),
]


def load_recipe(recipe: str) -> AnyRecipe:
    """`recipe` is a shipped recipe's name or a file. Its `base` key names another, shipped or beside it."""
    with reported_as(TrainingError, recipe):
        return TypeAdapter(AnyRecipe).validate_python(_read(recipe))


def _read(recipe: str, folder: Path = Path()) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = shipped.get(recipe, folder / recipe)
    if not path.is_file():
        raise TrainingError(f"{path}: not a recipe file, nor a shipped recipe ({', '.join(shipped)})")
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise ValueError("a recipe is a mapping of settings")
    if "train_labels_sha256" in content:  # a run's own recipe.json
        return content["recipe"]
    return merged(_read(content.pop("base"), path.parent), content) if "base" in content else content


def read_yaml(path: Path) -> Any:
    """A key that is given twice is an error, since one of its values would be lost."""
    return YAML(typ="safe", pure=True).load(path)


def merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return changes
