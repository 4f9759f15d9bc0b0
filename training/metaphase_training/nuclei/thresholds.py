"""The grid search for κe and κc, and the calibration of what passes them."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch

from metaphase.bundles.description import NucleiStage, Stain
from metaphase.bundles.runners import Runner
from metaphase.evaluation.metrics import NUCLEUS_RADIUS_UM, count_optimal_matches, precision_recall_f1, ranked_hits
from metaphase.nuclei.search import search
from metaphase.progress import track
from metaphase_training.calibration import fit_calibration
from metaphase_training.data.appearance import add_ghosts, as_levels, fade
from metaphase_training.nuclei.material import Labelled
from metaphase_training.schema.nuclei import StainRecipe

EDGE_THRESHOLDS = np.round(np.arange(0.1, 0.91, 0.05), 2)
CENTRE_THRESHOLDS = np.round(np.arange(0.05, 0.96, 0.025), 3)
_TILE_PX = 1024
_TIED_F1 = 1e-4


def tune_thresholds(val: Sequence[Labelled], unet: Runner, recipe: StainRecipe) -> tuple[NucleiStage, dict]:
    """The stage with the thresholds of the best F1; and the figures there, on the stain's own images if there are any.

    Borrowed images, faded ones and those with ghosts behind them count as much as they did in training.
    """
    stage = recipe.stage
    hard_share = recipe.augmentation.fading if stage.stain == "he" else recipe.augmentation.ghosts

    def grid_figures(images: Sequence[Labelled]) -> np.ndarray:
        counts = [_grid_counts(image, unet, stage) for image in track(images, "Validating", len(images))]
        return precision_recall_f1(np.sum(counts, axis=0))

    kinds = [[image for image in val if image.borrowed == borrowed] for borrowed in (False, True)]
    figures, f1 = [], np.zeros(())
    for images, share in zip(kinds, (1 - recipe.borrowed, recipe.borrowed) if all(kinds) else (1, 1), strict=True):
        if images:
            figures.append(plain := grid_figures(images))
            hard = grid_figures([_made_hard(image, stage.stain) for image in images]) if hard_share else plain
            f1 = f1 + share * (plain + hard_share * (hard - plain))[..., 2]
    row = f1.max(axis=1).argmax()
    # Val has few weak centres, so low values of κc tie. The lowest would let any speck count in other images.
    column = np.flatnonzero(f1[row] >= f1.max() - _TIED_F1)[-1]
    best = {"edge_threshold": float(EDGE_THRESHOLDS[row]), "centre_threshold": float(CENTRE_THRESHOLDS[column])}
    ratios = dict(zip(("precision", "recall", "f1"), figures[0][row, column].round(3).tolist(), strict=True))
    return stage.model_copy(update=best), {"images": len(kinds[0] or kinds[1]), **best, **ratios}


def calibrated(stage: NucleiStage, val: Sequence[Labelled], unet: Runner) -> NucleiStage:
    judged = []
    for image in val:
        xy, score = search(image.tissue, unet, stage, _TILE_PX)
        judged.append((score, ranked_hits(image.centres_um, xy * image.mpp, score, NUCLEUS_RADIUS_UM)))
    return stage.model_copy(update={"calibration": fit_calibration([judged])})


def score_f1(images: Sequence[Labelled], unet: Runner, stage: NucleiStage) -> float:
    counts = [
        count_optimal_matches(image.centres_um, search(image.tissue, unet, stage, _TILE_PX)[0] * image.mpp)
        for image in images
    ]
    return float(precision_recall_f1(np.sum(counts, axis=0))[2])


def _made_hard(image: Labelled, stain: Stain) -> Labelled:
    """H&E is faded. Behind fluorescence is itself, upside down."""
    torch.manual_seed(len(image.centres_um))
    planes = torch.tensor(image.pixels).permute(2, 0, 1) / 255
    pair = torch.stack([planes, planes.flip(1, 2)])
    hard = fade(pair, share=1) if stain == "he" else add_ghosts(pair, image.mpp, share=1)
    return image.with_pixels(as_levels(hard)[0].round().byte().contiguous().numpy())


def _grid_counts(image: Labelled, unet: Runner, stage: NucleiStage) -> np.ndarray:
    @cache
    def logits(pixels: bytes, shape: tuple[int, ...]) -> list[np.ndarray]:
        return unet(np.frombuffer(pixels, np.uint8).reshape(shape))

    def remembering_unet(*inputs: np.ndarray) -> list[np.ndarray]:
        return logits(inputs[0].tobytes(), inputs[0].shape)

    counts = []
    for edge in EDGE_THRESHOLDS:
        trial = stage.model_copy(update={"edge_threshold": edge, "centre_threshold": CENTRE_THRESHOLDS[0]})
        xy, score = search(image.tissue, remembering_unet, trial, _TILE_PX)
        counts.append(
            [count_optimal_matches(image.centres_um, xy[score >= low] * image.mpp) for low in CENTRE_THRESHOLDS]
        )
    return np.array(counts)
