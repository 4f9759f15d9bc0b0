"""The inter-domain CycleGAN's last epochs, each translating every labelled image."""

import logging
from collections.abc import Sequence

import numpy as np
import torch

from metaphase.bundles.description import Stain
from metaphase.images.repainted import repainted
from metaphase.images.resample import Resampled
from metaphase.images.tissue import Tissue
from metaphase.nuclei.centres import VoronoiClass
from metaphase.progress import track
from metaphase.sheets import draw_sheet
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.data.crops import TissueCrops, glimpse
from metaphase_training.errors import TrainingError
from metaphase_training.loop import fit
from metaphase_training.nuclei.material import Labelled, LabelledSplits
from metaphase_training.schema.transfer import EnsembleRecipe
from metaphase_training.translation.convolutional import EnsembleCycleGan

log = logging.getLogger(__name__)

SHEET_FILE = "ensemble.png"
_TILE_PX = 512
_SHEET_IMAGES, _SHEET_PX = 6, 160
_LEAST_SPREAD, _LEAST_CONTRAST = 0.25, 0.5  # as shares of what the generator was given


def translate_by_ensemble(
    recoloured: LabelledSplits, targets: Sequence[Tissue], stain: Stain, recipe: EnsembleRecipe, run: Run
) -> tuple[dict[str, LabelledSplits], dict[str, str]]:
    """The sound members' translations, and every member's verdict, by epoch.

    The generator starts from the fixed formula's colours. From raw ones it readily swaps nuclei and background.
    """
    torch.manual_seed(run.seed)
    sources = [image.tissue for image in recoloured.train]
    source, target = (TissueCrops(side, recipe.stage.mpp, run) for side in (sources, targets))
    gan = EnsembleCycleGan(source, target, recipe, run, grey=stain == "fluorescence")
    fit(gan, recipe.schedule, run, "translate")

    members = {
        epoch: recoloured.map(lambda image, member=member: _translate(image, member, run))  # type: ignore[misc]
        for epoch, member in track(gan.members.items(), "Translating", recipe.members)
    }
    verdicts = {epoch: judge_member(recoloured.val, member.val, stain) for epoch, member in members.items()}
    columns = {"fixed formula": recoloured} | {f"{epoch}: {verdicts[epoch]}": members[epoch] for epoch in members}
    rows = [
        [(caption, glimpse(column.train[index].tissue, _SHEET_PX)) for caption, column in columns.items()]
        + [("real, unrelated", glimpse(targets[row * len(targets) // _SHEET_IMAGES], _SHEET_PX))]
        for row, index in enumerate(np.linspace(0, len(recoloured.train) - 1, _SHEET_IMAGES, dtype=int))
    ]
    draw_sheet(rows, _SHEET_PX, run.out / SHEET_FILE)
    log.info("Members by epoch: %s", ", ".join(f"{epoch} {verdict}" for epoch, verdict in verdicts.items()))
    if "kept" not in verdicts.values():
        raise TrainingError(
            f"{run.out / SHEET_FILE}: no member keeps the nuclei; try another seed or `translate: null`"
        )
    return {epoch: member for epoch, member in members.items() if verdicts[epoch] == "kept"}, verdicts


def judge_member(given: Sequence[Labelled], translated: Sequence[Labelled], stain: Stain) -> str:
    """kept, collapsed or inverted, by whether the labelled points still lie on nuclei."""
    (spread_before, contrast_before), (spread, contrast) = (
        _nuclear_signal(side, stain) for side in (given, translated)
    )
    if not spread > _LEAST_SPREAD * spread_before or abs(contrast) < _LEAST_CONTRAST * contrast_before:
        return "collapsed"
    return "kept" if contrast > 0 else "inverted"


def _nuclear_signal(images: Sequence[Labelled], stain: Stain) -> tuple[float, float]:
    """Its deviation, and by how many of those the centres exceed what lies between nuclei."""
    signal = np.concatenate([(image.pixels[..., 0] - image.pixels[..., 0].mean()).ravel() for image in images])
    labels = np.concatenate([image.labels.ravel() for image in images])
    excess = signal[labels == VoronoiClass.CENTRE].mean() - signal[labels <= VoronoiClass.EDGE].mean()
    # Haematoxylin absorbs red, which eosin lets through.
    return signal.std(), (-excess if stain == "he" else excess) / max(signal.std(), 1e-6)


def _translate(image: Labelled, generator: torch.nn.Module, run: Run) -> Labelled:
    def paint(pixels: np.ndarray) -> np.ndarray:
        with run.mixed_precision():
            planes = torch.tensor(pixels, device=run.device)[None].permute(0, 3, 1, 2) / 255
            return as_levels(generator(planes, None))[0].cpu().numpy()

    translated = repainted(Resampled(image.tissue.image, image.mpp), paint, _TILE_PX)
    return image.with_pixels(translated.read_rgb(0, 0, *translated.size))
