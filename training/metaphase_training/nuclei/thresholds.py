"""The grid search for κe and κc."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from metaphase.bundles.description import NucleiStage
from metaphase.bundles.runners import Runner
from metaphase.evaluation.metrics import count_optimal_matches, precision_recall_f1
from metaphase.nuclei.detector import stained_tissue
from metaphase.nuclei.search import search
from metaphase.progress import track
from metaphase_training.data.sets import Example

EDGE_THRESHOLDS = np.round(np.arange(0.1, 0.91, 0.05), 2)
CENTRE_THRESHOLDS = np.round(np.arange(0.05, 0.96, 0.025), 3)
_TILE_PX = 1024


def tune_thresholds(examples: Sequence[Example], unet: Runner, stage: NucleiStage) -> tuple[NucleiStage, dict]:
    """`stage` with the thresholds that give the best pooled F1, and the figures there."""
    counts = sum(_grid_counts(example, unet, stage) for example in track(examples, "Validating", len(examples)))
    figures = precision_recall_f1(np.asarray(counts))
    row, column = np.unravel_index(figures[..., 2].argmax(), figures.shape[:2])
    best = {"edge_threshold": float(EDGE_THRESHOLDS[row]), "centre_threshold": float(CENTRE_THRESHOLDS[column])}
    ratios = dict(zip(("precision", "recall", "f1"), figures[row, column].round(3).tolist(), strict=True))
    return stage.model_copy(update=best), {"images": len(examples), **best, **ratios}


def _grid_counts(example: Example, unet: Runner, stage: NucleiStage) -> np.ndarray:
    tissue, _ = stained_tissue(example.open(), stage.stain)
    truth = example.points("nucleus") * tissue.image.mpp

    @cache
    def logits(pixels: bytes, shape: tuple[int, ...]) -> list[np.ndarray]:
        return unet(np.frombuffer(pixels, np.uint8).reshape(shape))

    def remembering_unet(*inputs: np.ndarray) -> list[np.ndarray]:
        return logits(inputs[0].tobytes(), inputs[0].shape)

    counts = []
    for edge in EDGE_THRESHOLDS:
        trial = stage.model_copy(update={"edge_threshold": edge, "centre_threshold": CENTRE_THRESHOLDS[0]})
        xy, score = search(tissue, remembering_unet, trial, _TILE_PX)
        counts.append([count_optimal_matches(truth, xy[score >= low] * tissue.image.mpp) for low in CENTRE_THRESHOLDS])
    return np.array(counts)
