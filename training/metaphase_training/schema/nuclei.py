"""Recipes for a UNet for each stain."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from metaphase.bundles.description import (
    NucleiStage,
    Settings,
    Stain,
)
from metaphase_training.schema.common import Augmentation, Recipe, Schedule


class VoronoiRecipe(Settings):
    centre_radius_um: PositiveFloat = 1.5
    edge_width_um: PositiveFloat = 1.5
    max_radius_um: PositiveFloat | None  # background beyond this; without it, the paper's rule alone
    class_weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat]  # background, edge, object, centre
    faintest: float = Field(0, ge=0, lt=1)  # fluorescence: train points under this share of the bright ones are dropped


class StainRecipe(Settings):
    stage: NucleiStage
    pretrained: str | None
    labels: VoronoiRecipe
    crop_um: PositiveFloat = 64
    borrowed: float = Field(0, ge=0, lt=1)  # share of crops from the other stain's images, recoloured
    teacher_width: PositiveInt = 1  # above 1, a decoder this many times as wide learns first, and teaches the stage's
    schedule: Schedule
    augmentation: Augmentation = Augmentation()

    @model_validator(mode="after")
    def _crop_fits_the_network(self) -> Self:
        if self.stage.pixels(self.crop_um) % (multiple := max(8, self.stage.coarsest_stride_px)):
            raise ValueError(f"crop_um must come to a multiple of {multiple} pixels")
        return self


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
