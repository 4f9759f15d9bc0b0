"""The recipe behind `--from`."""

from typing import Literal

from metaphase_training.schema.common import Recipe, Schedule
from metaphase_training.schema.nuclei import VoronoiRecipe


class FineTuneRecipe(Recipe):
    task: Literal["fine-tune"]
    start: str = ""  # --from
    normalise: Schedule
    propose: Schedule
    verify: Schedule
    nuclei: Schedule
    labels: VoronoiRecipe
