"""Images as a stain's UNet sees them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from metaphase.bundles.description import NucleiStage, Stain
from metaphase.images.image import Image, Raster
from metaphase.images.resample import Resampled
from metaphase.images.tissue import Tissue
from metaphase.nuclei.detector import stained_tissue
from metaphase.nuclei.stain import recognise_stain
from metaphase.parallel import parallel_map
from metaphase_training.data.crops import sample_fields
from metaphase_training.data.sets import Example, Splits
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.schema.nuclei import VoronoiRecipe

MODEL_LABELLED = "model-labelled"  # as a domain
MOST_UNLABELLED_IMAGES = 200
_FIELD_PX, _FIELDS_PER_IMAGE = 640, 6


@dataclass(frozen=True, eq=False)
class Labelled:
    tissue: Tissue  # on an array at the UNet's pixel size
    labels: np.ndarray
    centres_um: np.ndarray
    domain: str
    borrowed: bool = False  # from the other stain

    @property
    def pixels(self) -> np.ndarray:
        return self.tissue.image.raster.samples

    @property
    def mpp(self) -> float:
        return self.tissue.image.mpp[0]

    def with_pixels(self, pixels: np.ndarray) -> "Labelled":
        return replace(self, tissue=_on_array(self.tissue, pixels, self.mpp))


@dataclass(frozen=True)
class LabelledSplits:
    train: list[Labelled]
    val: list[Labelled]

    def map(self, change: Callable[[Labelled], Labelled]) -> "LabelledSplits":
        return LabelledSplits(list(map(change, self.train)), list(map(change, self.val)))


def joined(parts: Sequence[LabelledSplits], deal_val: bool = False) -> LabelledSplits:
    """With `deal_val`, the parts are renderings of the same images, and take turns to show each val image."""
    step = len(parts) if deal_val else 1
    return LabelledSplits(
        [image for part in parts for image in part.train],
        [image for turn, part in enumerate(parts) for image in part.val[turn % step :: step]],
    )


def split_by_stain(splits: Splits) -> dict[Stain, Splits]:
    """The train and val images of each stain in the train split."""
    he = of_stain(splits.train + splits.val, "he")
    parts: dict[Stain, Splits] = {
        "he": splits.where(set(he).__contains__),
        "fluorescence": splits.where(set(splits.train + splits.val).difference(he).__contains__),
    }
    return {stain: part for stain, part in parts.items() if part.train}


def of_stain(examples: Sequence[Example], stain: Stain) -> list[Example]:
    stains = parallel_map(lambda example: recognise_stain(example.open()), examples, "Recognising stains")
    return [example for example, own in zip(examples, stains, strict=True) if own == stain]


def decoded(tissue: Tissue, mpp: float) -> Tissue:
    """The same tissue, in memory."""
    return _on_array(tissue, Resampled(tissue.image, mpp).read_whole(), mpp)


def load_labelled(examples: Sequence[Example], stain: Stain, stage: NucleiStage, rule: VoronoiRecipe) -> list[Labelled]:
    """`examples` are of `stain`, which need not be the stage's."""

    def load(example: Example) -> Labelled:
        image = example.open()
        tissue, centres_um = decoded(stained_tissue(image, stain)[0], stage.mpp), example.points("nucleus") * image.mpp
        labels = voronoi_labels(centres_um, tissue.image.size, stage.mpp, rule)
        return Labelled(tissue, labels, centres_um, example.listed.domain)

    return parallel_map(load, examples, "Making labels")


def load_unlabelled(examples: Sequence[Example], stain: Stain, mpp: float) -> list[Tissue]:
    """The images that have tissue; of large ones, or of very many, a sample."""
    examples = examples[:: math.ceil(len(examples) / MOST_UNLABELLED_IMAGES) or 1]
    fields = parallel_map(
        lambda example: sample_fields(stained_tissue(example.open(), stain)[0], mpp, _FIELD_PX, _FIELDS_PER_IMAGE),
        examples,
        "Loading images",
    )
    return [field for cuts in fields for field in cuts]


def _on_array(tissue: Tissue, pixels: np.ndarray, mpp: float) -> Tissue:
    return tissue.shown_by(Image(tissue.image.name, Raster.from_array(pixels), (mpp, mpp)))
