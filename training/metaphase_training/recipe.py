"""Recipes: YAML files that pick networks and settings."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, TypeAdapter, model_validator

from metaphase.bundles.description import (
    EfficientNetVariant,
    GeneratorStage,
    MixtureStage,
    NormaliseStage,
    NucleiStage,
    Probability,
    ProposeStage,
    RedrawStage,
    RepairStage,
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


class SplitShares(Settings):
    """Of the cases that state no split. `val` is a share of what `test` leaves."""

    test: float = Field(0, ge=0, lt=1)
    val: float = Field(0.2, gt=0, lt=1)


class _Optimisation(Settings):
    batch: PositiveInt
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.05
    decay: Literal["cosine", "second-half", "none"] = "cosine"
    warm_up_steps: PositiveInt | None = None
    steadied: bool = True  # clip gradients, and keep a running average of the weights
    patience: PositiveInt | None = None  # validations without a gain, after which training stops


class Schedule(_Optimisation):
    steps: PositiveInt
    validations: PositiveInt = 10


class Epochs(_Optimisation):
    epochs: PositiveInt

    def over(self, items: int) -> Schedule:
        steps = self.epochs * math.ceil(items / self.batch)
        return Schedule(steps=steps, validations=self.epochs, **self.model_dump(exclude={"epochs"}))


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
        levels = [
            (level.stride_um, len(level.sizes_um), level.aspect_ratios, level.offset) for level in self.stage.anchors
        ]
        if self.stage.network != "retinanet-resnet18" or levels != [(STRIDE_PX * self.stage.mpp, 1, (1,), 0.5)]:
            raise ValueError(f"retinanet-resnet18 has one anchor on one level, with a stride of {STRIDE_PX} × mpp")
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
        if self.stage.pixels(self.stage.crop_um) % 8 or len(self.stage.outputs) != 2:
            raise ValueError("crop_um must come to a multiple of 8 pixels, and both outputs are needed")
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


class MixtureRecipe(Settings):
    stage: MixtureStage
    schedule: Schedule


class CycleGanNetworks(Settings):
    stage: GeneratorStage
    crop_um: PositiveFloat = 32
    critic: Literal["slim", "patchgan"] = "slim"

    @model_validator(mode="after")
    def _crop_fits_the_networks(self) -> Self:
        if (side := self.stage.pixels(self.crop_um)) % 4 or side < 32:
            raise ValueError("crop_um must come to a multiple of 4 pixels, and to at least 32")
        return self


class RepairRecipe(CycleGanNetworks):
    stage: RepairStage
    schedule: Schedule


class RedrawRecipe(CycleGanNetworks):
    stage: RedrawStage
    schedule: Epochs


class Detectron2Recipe(Settings):
    stage: ProposeStage
    pretrained: str | None
    crop_um: PositiveFloat
    box_um: PositiveFloat
    schedule: Schedule

    @model_validator(mode="after")
    def _stage_is_detectron2s(self) -> Self:
        stage = self.stage
        strides = [stage.pixels(level.stride_um) for level in stage.anchors]
        if (stage.network, strides, len(stage.classes)) != ("retinanet-resnet50-fpn", [8, 16, 32, 64, 128], 2):
            raise ValueError("the network must be retinanet-resnet50-fpn, with two classes and strides of 8 to 128 px")
        if stage.max_overlap is None or self.box_um >= self.crop_um:
            raise ValueError("max_overlap is needed, and box_um must be less than crop_um")
        return self


class ClassifierRecipe(Settings):
    stage: VerifyStage
    pretrained: str | None
    pretrained_variant: EfficientNetVariant | None = None  # if smaller than the stage's, which is then grown from it
    offline_copies: NonNegativeInt
    shift: Probability  # of the crop's side
    schedule: Epochs


class StainNormalisationRecipe(Settings):
    mixture: MixtureRecipe
    repair: RepairRecipe
    template_share: float = Field(0.1, gt=0, le=1)


class EnsembleRecipe(CycleGanNetworks):
    schedule: Schedule
    epochs: PositiveInt  # equal parts of the schedule
    members: PositiveInt  # the last epochs

    @model_validator(mode="after")
    def _members_are_epochs(self) -> Self:
        if not self.members <= self.epochs <= self.schedule.steps:
            raise ValueError("members may not exceed epochs, nor epochs the steps")
        return self


class Recipe(Settings):
    name: str
    seed: NonNegativeInt = 0
    checkpoint_seconds: NonNegativeFloat = 60
    memory_gb: NonNegativeFloat = 1.5
    sources: tuple[Source, ...] = Field((Source(folder="."),), min_length=1)
    split: SplitShares = SplitShares()


class MitosisRecipe(Recipe):
    task: Literal["mitosis"]
    normalise: NormaliseRecipe | None
    propose: ProposeRecipe
    verify: VerifyRecipe
    scoring: Scoring


class PaperRecipe(Recipe):
    task: Literal["mitosis-paper"]
    normalise: RedrawRecipe
    propose: Detectron2Recipe
    verify: ClassifierRecipe
    threshold: Probability

    @model_validator(mode="after")
    def _one_pixel_size(self) -> Self:
        if len({part.stage.mpp for part in (self.normalise, self.propose, self.verify)}) > 1:
            raise ValueError("every stage must have the same mpp")
        return self


class FineTuneRecipe(Recipe):
    task: Literal["fine-tune"]
    start: str = ""  # --from
    normalise: Schedule
    propose: Schedule
    verify: Schedule
    nuclei: Schedule
    labels: VoronoiRecipe


class StainsRecipe(Recipe):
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


class NucleiRecipe(StainsRecipe):
    task: Literal["nuclei"]


class TranslatingRecipe(StainsRecipe):
    target: Stain | Literal["auto"] = "auto"
    normalise: StainNormalisationRecipe | None
    translate: EnsembleRecipe | None  # without it, the fixed formula alone

    @model_validator(mode="after")
    def _one_pixel_size(self) -> Self:
        steps = (self.normalise.mixture, self.normalise.repair) if self.normalise else ()
        if not (self.he and self.fluorescence):
            raise ValueError("he and fluorescence are both needed")
        if len({part.stage.mpp for part in (self.he, self.fluorescence, self.translate, *steps) if part}) > 1:
            raise ValueError("every stage must have the same mpp")
        return self


class TransferRecipe(TranslatingRecipe):
    task: Literal["nuclei-transfer"]
    supervision: Literal["inter", "cross", "intra"] = "inter"


class ExperimentsRecipe(TranslatingRecipe):
    task: Literal["nuclei-experiments"]
    translate: EnsembleRecipe
    runs: int = Field(ge=2)
    label_counts: tuple[PositiveInt, ...] = Field(min_length=1)


AnyRecipe = Annotated[
    MitosisRecipe | PaperRecipe | FineTuneRecipe | NucleiRecipe | TransferRecipe | ExperimentsRecipe,
    Field(discriminator="task"),
]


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
    if "train_labels_sha256" in content:  # a run's own recipe.json
        return content["recipe"]
    return merged(_read(content.pop("base")), content) if "base" in content else content


def merged(base: Any, changes: Any) -> Any:
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: merged(base.get(key), value) for key, value in changes.items()}
    return changes
