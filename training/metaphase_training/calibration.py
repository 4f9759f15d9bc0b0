"""Fitting the map from a network's scores to the share of detections that are right."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logit

from metaphase.bundles.description import Calibration

_SLOPES = (0.2, 10)  # steeper would round different scores to one


def fit_calibration(sets: Sequence[Sequence[tuple[np.ndarray, np.ndarray]]]) -> Calibration:
    """From each image's scores, and whether each was right. Every set counts the same."""
    pooled = [map(np.concatenate, zip(*images, strict=True)) for images in sets]
    parts = [(logit(scores.clip(1e-4, 1 - 1e-4)), _softened(hits)) for scores, hits in pooled if len(scores)]
    if not parts:
        return Calibration()

    def loss(line: np.ndarray) -> float:
        odds = [(line[0] * logits + line[1], wanted) for logits, wanted in parts]
        return -sum(np.mean(wanted * log_expit(z) + (1 - wanted) * log_expit(-z)) for z, wanted in odds)

    slope, intercept = minimize(loss, (1, 0), bounds=(_SLOPES, (-20, 20))).x.round(3).tolist()
    return Calibration(slope=slope, intercept=intercept)


def _softened(hits: np.ndarray) -> np.ndarray:
    """Platt's targets: a few detections that are all right do not prove certainty."""
    return np.where(hits, (hits.sum() + 1) / (hits.sum() + 2), 1 / ((~hits).sum() + 2))
