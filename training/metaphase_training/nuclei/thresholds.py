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
from metaphase_training.nuclei.recolour import Recoloured

EDGE_THRESHOLDS = np.round(np.arange(0.1, 0.91, 0.05), 2)
CENTRE_THRESHOLDS = np.round(np.arange(0.05, 0.96, 0.025), 3)
_TILE_PX = 1024


def tune_thresholds(
    examples: Sequence[Example], unet: Runner, stage: NucleiStage, borrowed_share: float
) -> tuple[NucleiStage, dict]:
    """`stage` with the thresholds of the best F1, and the figures there on the stain's own images.

    Recoloured images count as much as they did in training.
    """

    def grid_figures(members: Sequence[Example]) -> np.ndarray:
        counts = [_grid_counts(example, unet, stage) for example in track(members, "Validating", len(members))]
        return precision_recall_f1(np.sum(counts, axis=0))

    borrowed = [example for example in examples if isinstance(example, Recoloured)]
    own = [example for example in examples if example not in borrowed]
    figures = grid_figures(own)
    f1 = (figures + borrowed_share * (grid_figures(borrowed) - figures) if borrowed else figures)[..., 2]
    row, column = np.unravel_index(f1.argmax(), f1.shape)
    best = {"edge_threshold": float(EDGE_THRESHOLDS[row]), "centre_threshold": float(CENTRE_THRESHOLDS[column])}
    ratios = dict(zip(("precision", "recall", "f1"), figures[row, column].round(3).tolist(), strict=True))
    return stage.model_copy(update=best), {"images": len(own), **best, **ratios}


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
