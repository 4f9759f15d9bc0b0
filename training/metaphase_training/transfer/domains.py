"""The two stains of a transfer: which is the target, and their images, normalised and translated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from metaphase.bundles.description import Stain
from metaphase.images.tissue import Tissue
from metaphase.parallel import parallel_map
from metaphase_training.context import Run
from metaphase_training.data.sets import Example, Splits, require_points
from metaphase_training.errors import TrainingError
from metaphase_training.nuclei.material import (
    Labelled,
    LabelledSplits,
    decoded,
    load_labelled,
    load_unlabelled,
    split_by_stain,
)
from metaphase_training.pretrained import fetch
from metaphase_training.schema.nuclei import StainRecipe
from metaphase_training.schema.transfer import TranslatingRecipe
from metaphase_training.transfer.ensemble import translate_by_ensemble
from metaphase_training.transfer.normalisation import make_normaliser
from metaphase_training.transfer.staging import staged

LEAST_IMAGES = 5
_NAMES = {"he": "H&E", "fluorescence": "fluorescence"}


@dataclass(frozen=True)
class Domains:
    source: Stain
    target: Stain
    splits: dict[Stain, Splits]
    unet: StainRecipe

    def labelled(self, stain: Stain) -> Splits:
        """An image without a point is taken to be unlabelled, since tissue always has nuclei."""
        return self.splits[stain].where(lambda example: example.fully_labelled and len(example.points("nucleus")) > 0)


def find_domains(recipe: TranslatingRecipe, splits: Splits) -> Domains:
    """`auto` is the stain without labels, or H&E where both have them."""
    by_stain = {stain: Splits([], []) for stain in _NAMES} | split_by_stain(splits)
    labelled = [stain for stain, members in by_stain.items() if any(len(e.points("nucleus")) for e in members.train)]
    target: Stain = recipe.target if recipe.target != "auto" else "fluorescence" if labelled == ["he"] else "he"
    unet = recipe.network_for(target)
    assert unet is not None
    return Domains("fluorescence" if target == "he" else "he", target, by_stain, unet)  # type: ignore[arg-type]


def check_domains(domains: Domains, data: Path, needs_target_labels: bool) -> None:
    source, target = (_NAMES[stain] for stain in (domains.source, domains.target))
    labelled = domains.labelled(domains.source)
    if len(labelled.train) < LEAST_IMAGES:
        raise TrainingError(
            f"{data}: too few images: a transfer to {target} needs {LEAST_IMAGES} {source} train images with "
            f"labelled nuclei, and there are {len(labelled.train)}"
        )
    require_points(labelled.val, "nucleus", f"{data}: the val split's {source}")
    candidates = domains.splits[domains.target].train
    strays = [example for example in domains.splits[domains.source].train if example.labels is None]
    if len(strays) > len(candidates):
        raise TrainingError(
            f"{strays[0].listed.path}: wrong stain: this and most unlabelled images are {source}, like the labelled "
            f"ones; give unlabelled {target} images"
        )
    if (
        count := len({t.image.name for t in load_unlabelled(candidates, domains.target, domains.unet.stage.mpp)})
    ) < LEAST_IMAGES:
        raise TrainingError(
            f"{data}: too few images: a transfer needs {LEAST_IMAGES} {target} train images with tissue, and there "
            f"are {count}; add a folder of them with --unlabelled"
        )
    if needs_target_labels:
        require_points(domains.labelled(domains.target).train, "nucleus", f"{data}: the train split's {target}")
        require_points(domains.labelled(domains.target).val, "nucleus", f"{data}: the val split's {target}")
    if domains.unet.pretrained:
        fetch(domains.unet.pretrained)


class Studio:
    """Makes the images that a UNet for the target stain learns from. It trains what that needs, or resumes it."""

    def __init__(self, recipe: TranslatingRecipe, domains: Domains, run: Run) -> None:
        self._recipe, self._domains, self._run, self._mpp = recipe, domains, run, domains.unet.stage.mpp
        self._normalise: Callable[[Tissue], Tissue] = lambda tissue: tissue
        if recipe.normalise:
            self._normalise = make_normaliser(self._unlabelled("he"), recipe.normalise, run)

    def real(self, examples: Sequence[Example], stain: Stain) -> list[Labelled]:
        images = load_labelled(examples, stain, self._domains.unet.stage, self._domains.unet.labels)
        tissues = self._normalised([image.tissue for image in images], stain)
        return [image.with_pixels(tissue.image.raster.samples) for image, tissue in zip(images, tissues, strict=True)]

    def labelled(self, stain: Stain) -> LabelledSplits:
        splits = self._domains.labelled(stain)
        return LabelledSplits(self.real(splits.train, stain), self.real(splits.val, stain))

    def by_formula(self) -> LabelledSplits:
        source = self.labelled(self._domains.source)
        target, rule = self._domains.target, self._domains.unet.labels
        return LabelledSplits(staged(source.train, target, rule), staged(source.val, target, rule))

    def by_ensemble(self, by_formula: LabelledSplits) -> tuple[dict[str, LabelledSplits], dict[str, str]]:
        assert self._recipe.translate is not None
        return translate_by_ensemble(
            by_formula, self.targets(), self._domains.target, self._recipe.translate, self._run
        )

    def targets(self) -> list[Tissue]:
        """Fields of the target stain's train images, without their labels."""
        return self._normalised(self._unlabelled(self._domains.target), self._domains.target)

    def _unlabelled(self, stain: Stain) -> list[Tissue]:
        return load_unlabelled(self._domains.splits[stain].train, stain, self._mpp)

    def _normalised(self, tissues: list[Tissue], stain: Stain) -> list[Tissue]:
        if stain != "he":
            return tissues
        return parallel_map(lambda tissue: decoded(self._normalise(tissue), self._mpp), tissues, "Normalising")
