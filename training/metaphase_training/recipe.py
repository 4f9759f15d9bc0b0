"""Recipes: YAML files that pick networks and settings."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, model_validator

from metaphase.bundles.description import (
    EfficientNetVariant,
    NormaliseStage,
    NucleiStage,
    Probability,
    ProposeStage,
    Scoring,
    Settings,
    Stain,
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
    scale: NonNegativeFloat = 0.25
    paste: Probability = 0.5
    ghosts: Probability = 0


class NormaliseRecipe(Settings):
    stage: NormaliseStage
    schedule: Schedule
    statistics_weight: NonNegativeFloat = 40


class ProposeRecipe(Settings):
    stage: ProposeStage
    pretrained: str | None
    schedule: Schedule
    mining_rounds: PositiveInt = 4
    candidates_per_mm2: PositiveFloat = 40  # on val; sets the bundle's min_score, and so the verifier's work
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
        if self.stage.pixels(self.stage.crop_um) % 8:
            raise ValueError("crop_um must come to a multiple of 8 pixels")
        return self


class VoronoiRecipe(Settings):
    centre_radius_um: PositiveFloat = 1.5
    edge_width_um: PositiveFloat = 1.5
    max_radius_um: PositiveFloat | None  # background beyond this; without it, the paper's rule alone
    class_weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]  # background, edge, object, centre


class StainRecipe(Settings):
    stage: NucleiStage
    pretrained: str | None
    labels: VoronoiRecipe
    crop_um: PositiveFloat = 64
    borrowed: float = Field(0, ge=0, lt=1)  # share of crops from the other stain's images, recoloured
    schedule: Schedule
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _crop_fits_the_network(self) -> Self:
        if self.stage.pixels(self.crop_um) % (multiple := max(8, self.stage.coarsest_stride_px)):
            raise ValueError(f"crop_um must come to a multiple of {multiple} pixels")
        return self


class Recipe(Settings):
    name: str
    seed: NonNegativeInt = 0
    checkpoint_seconds: NonNegativeFloat = 60
    sources: tuple[Source, ...] = Field(min_length=1)


class MitosisRecipe(Recipe):
    task: Literal["mitosis"]
    normalise: NormaliseRecipe | None
    propose: ProposeRecipe
    verify: VerifyRecipe
    scoring: Scoring


class NucleiRecipe(Recipe):
    task: Literal["nuclei"]
    he: StainRecipe | None
    fluorescence: StainRecipe | None

    def network_for(self, stain: Stain) -> StainRecipe | None:
        return self.he if stain == "he" else self.fluorescence

    @model_validator(mode="after")
    def _stages_match_their_keys(self) -> Self:
        if any(
            network and network.stage.stain != key
            for key, network in (("he", self.he), ("fluorescence", self.fluorescence))
        ):
            raise ValueError("each stage's stain must be the key that it is under")
        return self


AnyRecipe = Annotated[MitosisRecipe | NucleiRecipe, Field(discriminator="task")]


def load_recipe(recipe: str) -> AnyRecipe:
    """`recipe` is a shipped recipe's name or a file. Its `base` key names another recipe to start from."""
    with reported_as(TrainingError, recipe):
        return TypeAdapter(AnyRecipe).validate_python(_read(recipe))


def _read(recipe: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    path = shipped.get(recipe, Path(recipe))
    if not path.is_file():
        raise TrainingError(f"{recipe}: not a recipe file, nor a shipped recipe ({', '.join(shipped)})")
    content = yaml.safe_load(path.read_bytes())
    if not isinstance(content, dict):
        raise ValueError("a recipe is a mapping of settings")
    return _merged(_read(content.pop("base")), content) if "base" in content else content


def _merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
    return changes
