"""Choosing thresholds on val, and checking that they hold on cases that did not choose them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from metaphase.bundles.description import Calibration, ProposeStage
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import Runner
from metaphase.evaluation.metrics import precision_recall_f1, ranked_hits
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.detector import MitosisDetector
from metaphase.mitosis.normalise import fit_recolouring
from metaphase.mitosis.propose import propose
from metaphase.progress import track
from metaphase.result import positions
from metaphase_training.calibration import fit_calibration
from metaphase_training.data.sets import Example

THRESHOLDS = np.round(np.arange(0.05, 0.96, 0.01), 2)
_SMOOTHING = 0.08


@dataclass(frozen=True)
class Sweep:
    """One val image's candidates, and whether each found a figure."""

    example: Example
    candidates: np.ndarray
    scores: np.ndarray
    hits: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        """True positives, false positives and false negatives at each of `THRESHOLDS`."""
        accepted = self.scores >= THRESHOLDS[:, None]
        found, false = (accepted & self.hits).sum(axis=1), (accepted & ~self.hits).sum(axis=1)
        return np.column_stack([found, false, len(self.example.points("mitosis")) - found])


def choose_min_score(
    examples: Sequence[Example], generator: Runner | None, detector: Runner, stage: ProposeStage, per_mm2: float
) -> float:
    """The detector score that lets `per_mm2` false candidates through on `examples`; at least the stage's own."""
    false_scores, area_mm2 = [], 0.0
    for example in track(examples, "Counting candidates", len(examples)):
        image = example.open()
        tissue = find_tissue(image)
        xy, scores = propose(
            image, tissue, fit_recolouring(generator, tissue.colours), detector, stage, OnnxEngine.tile_px
        )
        false_scores += scores[~ranked_hits(example.points("mitosis") * image.mpp, xy * image.mpp, scores)].tolist()
        area_mm2 += tissue.area_mm2
    too_many = sorted(false_scores, reverse=True)[math.ceil(per_mm2 * area_mm2) :]
    return round(too_many[0], 2) if too_many else stage.min_score


def sweep(detector: MitosisDetector, examples: Sequence[Example]) -> list[Sweep]:
    sweeps = []
    for example in track(examples, "Validating", len(examples)):
        result = detector.detect(example.open())
        truth, scores = example.points("mitosis") * result.mpp_xy, result.candidates["score"]
        hits = ranked_hits(truth, positions(result.candidates) * result.mpp_xy, scores)
        sweeps.append(Sweep(example, result.candidates, scores, hits))
    return sweeps


def calibrate(sweeps: Sequence[Sweep]) -> tuple[Calibration, list[Sweep]]:
    """Sets cut around figures are left out of the fit, since nearly all of their candidates are right."""
    sets = _by_set([member for member in sweeps if not member.example.source.centred]).values()
    calibration = fit_calibration([[(member.scores, member.hits) for member in members] for members in sets])
    return calibration, [replace(member, scores=calibration.apply(member.scores)) for member in sweeps]


def choose_threshold(sweeps: Sequence[Sweep]) -> int:
    """The index of the threshold with the best F1, smoothed so that luck counts less.

    Each set counts the same, so that the laboratory with the most images does not decide for all.
    """
    f1 = np.mean([precision_recall_f1(_total(members))[:, 2] for members in _by_set(sweeps).values()], axis=0)
    kernel = np.exp(-(((THRESHOLDS[:, None] - THRESHOLDS) / _SMOOTHING) ** 2) / 2)
    return int(np.argmax(kernel @ f1 / kernel.sum(axis=1)))


def validation_figures(sweeps: Sequence[Sweep], chosen: int) -> dict[str, dict]:
    """Each set at the chosen threshold, and with each case judged at the threshold that the other cases choose."""
    figures = {}
    for name, members in _by_set(sweeps).items():
        cases = {}
        for case in sorted({member.example.listed.case for member in members}):
            others = [other for other in sweeps if other.example.listed.case != case]
            index = choose_threshold(others) if others else chosen
            own = _total([member for member in members if member.example.listed.case == case])
            cases[case] = {"threshold": float(THRESHOLDS[index]), "counts": own[index].tolist(), **_ratios(own[index])}
            cases[case]["best_f1"] = round(float(precision_recall_f1(own)[:, 2].max()), 3)
        counts = _total(members)[chosen]
        figures[name] = {
            "centred": members[0].example.source.centred,
            "figures": int(counts[0] + counts[2]),
            **_ratios(counts),
            "left_out": _ratios(np.sum([case["counts"] for case in cases.values()], axis=0)),
            "cases": cases,
        }
    return figures


def _by_set(sweeps: Sequence[Sweep]) -> dict[str, list[Sweep]]:
    names = dict.fromkeys(member.example.source.folder for member in sweeps)
    return {name: [member for member in sweeps if member.example.source.folder == name] for name in names}


def _total(sweeps: Sequence[Sweep]) -> np.ndarray:
    return np.sum([member.counts for member in sweeps], axis=0)


def _ratios(counts: np.ndarray) -> dict[str, float]:
    return dict(zip(("precision", "recall", "f1"), precision_recall_f1(counts).round(3).tolist(), strict=True))
