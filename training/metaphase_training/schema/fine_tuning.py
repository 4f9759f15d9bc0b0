"""The recipe behind `--from`."""

from typing import Literal

from pydantic import NonNegativeInt

from metaphase.bundles.description import Stain
from metaphase_training.schema.common import Recipe, Schedule
from metaphase_training.schema.nuclei import VoronoiRecipe


class FineTuneRecipe(Recipe):
    task: Literal["fine-tune"]
    start: str = ""  # --from
    normalise: Schedule
    propose: Schedule
    verify: Schedule
    halfway_figures: NonNegativeInt = 0  # with this many train figures, half of the change in weights is kept
    nuclei: Schedule
    halfway_nuclei: NonNegativeInt = 0  # the same, for each stain's UNet
    labels: VoronoiRecipe
    fluorescence_labels: VoronoiRecipe | None = None  # without them, `labels`

    def labels_for(self, stain: Stain) -> VoronoiRecipe:
        return self.fluorescence_labels if stain == "fluorescence" and self.fluorescence_labels else self.labels
