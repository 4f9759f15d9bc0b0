"""What all recipes share."""

import math
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from metaphase.bundles.description import (
    GeneratorStage,
    Probability,
    Settings,
)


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

    def capped(self, steps: int, batch: int, rate_factor: float) -> Self:
        """For a later phase, which is then short wherever this one is."""
        changes = {"steps": min(self.steps, steps), "batch": min(self.batch, batch)}
        return self.model_copy(update=changes | {"learning_rate": self.learning_rate * rate_factor})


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
    fading: Probability = 0


class CycleGanNetworks(Settings):
    stage: GeneratorStage
    crop_um: PositiveFloat = 32
    critic: Literal["slim", "patchgan"] = "slim"

    @model_validator(mode="after")
    def _crop_fits_the_networks(self) -> Self:
        if (side := self.stage.pixels(self.crop_um)) % 4 or side < 32:
            raise ValueError("crop_um must come to a multiple of 4 pixels, and to at least 32")
        return self


class Recipe(Settings):
    name: str
    seed: NonNegativeInt = 0
    checkpoint_seconds: NonNegativeFloat = 60
    memory_gb: NonNegativeFloat = 1.5
    sources: tuple[Source, ...] = Field((Source(folder="."),), min_length=1)
    split: SplitShares = SplitShares()
