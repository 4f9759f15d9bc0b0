"""The mitosis paper's recipe."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, model_validator

from metaphase.bundles.description import (
    EfficientNetVariant,
    Probability,
    ProposeStage,
    RedrawStage,
    Settings,
    VerifyStage,
)
from metaphase_training.schema.common import CycleGanNetworks, Epochs, Recipe, Schedule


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
