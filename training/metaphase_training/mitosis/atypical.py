"""Calibrating the verifier's second output on the val figures that are marked as typical or atypical."""

from collections.abc import Sequence

import numpy as np

from metaphase.bundles.description import Calibration
from metaphase.evaluation.metrics import MITOSIS_RADIUS_UM
from metaphase.result import positions
from metaphase_training.calibration import fit_calibration
from metaphase_training.mitosis.material import atypical_flags
from metaphase_training.mitosis.threshold import Sweep


def calibrate_atypical(sweeps: Sequence[Sweep], threshold: float) -> tuple[Calibration, dict | None]:
    """Both kinds count the same, so 0.5 divides them. Also the figures there, if val has both."""
    found = [row for member in sweeps for row in _marked_and_found(member, threshold)]
    scores, flags = np.array([row[1:] for row in found]).reshape(-1, 2).T
    atypical, cases = flags > 0, np.array([row[0] for row in found])
    if atypical.all() or not atypical.any():
        return Calibration(), None

    def fitted(among: np.ndarray) -> Calibration:
        return fit_calibration([[(scores[kind], atypical[kind])] for kind in (among & atypical, among & ~atypical)])

    def balanced_accuracy(calibrated: np.ndarray) -> float:
        return round(float(np.mean(calibrated[atypical] >= 0.5) + np.mean(calibrated[~atypical] < 0.5)) / 2, 3)

    calibration, left_out = fitted(np.ones_like(atypical)), np.empty_like(scores)
    for case in np.unique(cases):
        left_out[cases == case] = fitted(cases != case).apply(scores[cases == case])
    accuracies = {"balanced_accuracy": calibration.apply(scores), "left_out": left_out}
    return calibration, {"figures": len(scores)} | {name: balanced_accuracy(s) for name, s in accuracies.items()}


def _marked_and_found(sweep: Sweep, threshold: float) -> list[tuple[str, float, float]]:
    """The case, the verifier's score and the mark of each such figure."""
    example, accepted, rows = sweep.example, sweep.candidates[sweep.scores >= threshold], []
    if not example.listed.row.text("atypical"):
        return []
    image = example.open()
    for figure, flag in zip(example.points("mitosis"), atypical_flags(example, np.array(image.size)), strict=True):
        near = accepted[np.linalg.norm((positions(accepted) - figure) * image.mpp, axis=1) < MITOSIS_RADIUS_UM]
        if len(near) and not np.isnan(flag):
            rows.append((example.listed.case, near["atypical"][0], flag))
    return rows
