"""The shipped kind of mitosis recipe."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from metaphase.bundles.description import (
    EfficientNetVariant,
    NormaliseStage,
    ProposeStage,
    Scoring,
    Settings,
    VerifyStage,
)
from metaphase.networks.retinanet import STRIDE_PX
from metaphase_training.schema.common import Augmentation, Recipe, Schedule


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
    hardness: NonNegativeFloat = 1  # the power of the mined negatives' weights; 0 draws them all alike
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _phases_grow_to_the_stage(self) -> Self:
        variants = [phase.variant for phase in self.phases]
        if variants != sorted(variants) or variants[-1] != self.stage.variant:
            raise ValueError(f"phases must grow, and end at {self.stage.variant}")
        if self.stage.pixels(self.stage.crop_um) % 8 or len(self.stage.outputs) != 2:
            raise ValueError("crop_um must come to a multiple of 8 pixels, and both outputs are needed")
        return self


class MitosisRecipe(Recipe):
    task: Literal["mitosis"]
    normalise: NormaliseRecipe | None
    propose: ProposeRecipe
    verify: VerifyRecipe
    scoring: Scoring
