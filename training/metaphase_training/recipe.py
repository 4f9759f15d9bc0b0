"""Recipes: YAML files that pick networks and settings."""

from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from metaphase.bundles.description import (
    EfficientNetVariant,
    NormaliseStage,
    Probability,
    ProposeStage,
    Settings,
    VerifyStage,
)
from metaphase.errors import reported_as
from metaphase.networks.retinanet import STRIDE_PX
from metaphase_training.errors import TrainingError

SHIPPED = Path(__file__).parent / "recipes"


class Source(Settings):
    """A set in the data folder, and its share of the examples drawn."""

    folder: str
    credit: str = "not stated"
    licence: str = "not stated"
    figures: NonNegativeFloat = 1.0
    negatives: NonNegativeFloat = 1.0
    unlabelled_cases: str = ""  # a pattern for the cases whose figures are not all labelled
    centred: bool = False  # each image is cut around a figure, so it says nothing about precision


class Schedule(Settings):
    steps: PositiveInt
    batch: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.05


class Augmentation(Settings):
    colour: NonNegativeFloat = 1.0
    scale: NonNegativeFloat = 0.2
    paste: Probability = 0.5


class NormaliseRecipe(Settings):
    stage: NormaliseStage
    schedule: Schedule


class ProposeRecipe(Settings):
    stage: ProposeStage
    pretrained: str | None
    schedule: Schedule
    mining_rounds: PositiveInt = 4
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _anchors_fit_the_network(self) -> Self:
        if [(level.stride_um, len(level.sizes_um)) for level in self.stage.anchors] != [
            (STRIDE_PX * self.stage.mpp, 1)
        ]:
            raise ValueError(f"{self.stage.network} has one anchor on one level, with a stride of {STRIDE_PX} × mpp")
        return self


class VerifierPhase(Settings):
    variant: EfficientNetVariant
    schedule: Schedule
    mining_rounds: NonNegativeInt = 1


class VerifyRecipe(Settings):
    stage: VerifyStage
    pretrained: str | None
    phases: tuple[VerifierPhase, ...] = Field(min_length=1)
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _phases_grow_to_the_stage(self) -> Self:
        variants = [phase.variant for phase in self.phases]
        if variants != sorted(variants) or variants[-1] != self.stage.variant:
            raise ValueError(f"phases must grow, and end at {self.stage.variant}")
        return self


class MitosisRecipe(Settings):
    task: Literal["mitosis"]
    name: str
    seed: NonNegativeInt = 0
    sources: tuple[Source, ...] = Field(min_length=1)
    normalise: NormaliseRecipe | None
    propose: ProposeRecipe
    verify: VerifyRecipe


def load_recipe(recipe: str) -> MitosisRecipe:
    """`recipe` is a shipped recipe's name or a file. Its `base` key names a shipped recipe to start from."""
    with reported_as(TrainingError, recipe):
        content = _read(recipe)
        base = _read(content.pop("base")) if "base" in content else {}
        return MitosisRecipe.model_validate(_merged(base, content))


def _read(recipe: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = shipped.get(recipe, Path(recipe))
    if not path.is_file():
        raise TrainingError(f"{recipe}: not a recipe file, nor a shipped recipe ({', '.join(shipped)})")
    content = yaml.safe_load(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("a recipe is a mapping of settings")
    return content


def _merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return changes
