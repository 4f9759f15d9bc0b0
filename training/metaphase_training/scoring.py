"""A finished bundle's figures on labelled images."""

from collections.abc import Sequence

import numpy as np

from metaphase.annotations.labels import TASK_LABELS
from metaphase.detector import Detector
from metaphase.evaluation.metrics import count_greedy_matches, count_optimal_matches, precision_recall_f1
from metaphase.progress import track
from metaphase_training.data.sets import Example


def score_bundle(detector: Detector, examples: Sequence[Example]) -> dict[str, float]:
    count = count_greedy_matches if detector.task == "mitosis" else count_optimal_matches
    counts = np.zeros(3, int)
    for example in track(examples, "Scoring", len(examples)):
        image = example.open()
        counts += count(
            example.points(TASK_LABELS[detector.task]) * image.mpp, detector.detect(image).points * image.mpp
        )
    values = *counts.tolist(), *precision_recall_f1(counts).round(3).tolist()
    return dict(zip(("found", "false", "missed", "precision", "recall", "f1"), values, strict=True))
