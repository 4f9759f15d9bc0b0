"""Recipes that translate one stain into the other."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from metaphase.bundles.description import (
    MixtureStage,
    RepairStage,
    Settings,
    Stain,
)
from metaphase_training.schema.common import CycleGanNetworks, Schedule
from metaphase_training.schema.nuclei import StainsRecipe


class MixtureRecipe(Settings):
    stage: MixtureStage
    schedule: Schedule


class RepairRecipe(CycleGanNetworks):
    stage: RepairStage
    schedule: Schedule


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


class TranslatingRecipe(StainsRecipe):
    target: Stain | Literal["auto"] = "auto"
    normalise: StainNormalisationRecipe | None
    translate: EnsembleRecipe | None  # without it, the fixed formula alone
    self_training: NonNegativeInt = (
        0  # inter: rounds of going on with the target's images, as the last UNet labels them
    )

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
    self_training: int = Field(0, ge=0, le=0)  # no part of the paper
