"""Stage 3: EfficientNet's verdict on each figure, from as few of its views as can decide it."""

import numpy as np

from metaphase.bundles.description import MitosisDescription, VerifyStage
from metaphase.bundles.runners import Runner
from metaphase.mitosis.anchors import sigmoid
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.views import Views
from metaphase.neighbours import suppress_neighbours

_ROUNDING = 1e-4  # of the scores in a table


def best_of_views(
    views: Views, cropper: Cropper, verifier: Runner | None, stages: MitosisDescription
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Each figure's position, its joint score and each network's outputs, best first.

    The verifier can only lower a score. So a figure's second view is verified only if it could still beat the first
    and be accepted, and the accepted figures are those that verifying every view would give.
    """
    xy, proposed, mpp = views.xy, views.score, cropper.image.mpp
    stage, weight = stages.verify, stages.scoring.detector_weight

    def leading(score: np.ndarray, among: np.ndarray) -> np.ndarray:
        return among[suppress_neighbours(xy[among] * mpp, score[among], stages.propose.min_distance_um)]

    if not (stage and verifier):
        kept = leading(proposed, np.arange(len(xy)))
        return xy[kept], proposed[kept], {"detector_score": proposed[kept]}

    outputs, verified = np.ones((len(xy), len(stage.outputs))), np.zeros(len(xy), bool)
    score = proposed**weight
    acceptable = stages.calibration.apply(score) >= stages.threshold - _ROUNDING
    kept = leading(score, np.arange(len(xy)))
    while len(due := kept[~verified[kept]]):
        outputs[due] = _verify(cropper, xy[due], views.shrink[due], verifier, stage)
        verified[due] = True
        score = proposed**weight * outputs[:, 0] ** (1 - weight)
        kept = leading(score, np.flatnonzero(verified | acceptable))
    columns = dict(zip(("verifier_score", *stage.outputs[1:]), outputs[kept].T, strict=True))
    return xy[kept], score[kept], {"detector_score": proposed[kept], **columns}


def _verify(cropper: Cropper, xy: np.ndarray, shrink: np.ndarray, verifier: Runner, stage: VerifyStage) -> np.ndarray:
    """A score for each candidate and each of the stage's outputs."""
    return cropper.apply(
        lambda crops: sigmoid(verifier(crops)[0]), xy, stage.mpp * shrink, stage.pixels(stage.crop_um), "Verifying"
    )
