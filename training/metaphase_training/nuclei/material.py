"""Labelled images as a stain's UNet sees them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from metaphase.images.resample import Resampled
from metaphase.nuclei.detector import stained_tissue
from metaphase.parallel import parallel_map
from metaphase_training.data.sets import Example
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.recipe import StainRecipe


@dataclass(frozen=True)
class Labelled:
    example: Example
    pixels: np.ndarray
    labels: np.ndarray
    centres_um: np.ndarray


def load_labelled(examples: Sequence[Example], recipe: StainRecipe) -> list[Labelled]:
    stage = recipe.stage

    def load(example: Example) -> Labelled:
        image = example.open()
        view = Resampled(stained_tissue(image, stage.stain)[0].image, stage.mpp)
        centres_um = example.points("nucleus") * image.mpp
        return Labelled(
            example, view.read_whole(), voronoi_labels(centres_um, view.size, stage.mpp, recipe.labels), centres_um
        )

    return parallel_map(load, examples, "Making labels")
