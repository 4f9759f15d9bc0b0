"""From any RetinaNet's raw outputs to points."""

from dataclasses import dataclass

import numpy as np

from metaphase.bundles.description import ProposeStage


@dataclass(frozen=True)
class Hits:
    """Anchors that fired, in the pixels of the network's input."""

    sample: np.ndarray  # index in the batch
    anchor_xy: np.ndarray
    xy: np.ndarray
    score: np.ndarray


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2


def decode_anchors(outputs: list[np.ndarray], stage: ProposeStage, min_score: float) -> Hits:
    """`outputs` holds logits, then deltas, for each level. An anchor scores as its likeliest class."""
    found = []
    for level, logits, deltas in zip(stage.anchors, outputs[::2], outputs[1::2], strict=True):
        shape = len(logits), len(level.sizes_um), -1, *logits.shape[2:]
        scores = sigmoid(logits.reshape(shape).max(axis=2))
        sample, anchor, row, column = np.nonzero(scores >= min_score)
        anchor_xy = (np.stack([column, row], axis=1) + 0.5) * level.stride_um / stage.mpp
        sizes = np.array(level.sizes_um)[anchor, None] / stage.mpp
        xy = anchor_xy + deltas.reshape(shape)[sample, anchor, :2, row, column] * sizes
        found.append((sample, anchor_xy, xy, scores[sample, anchor, row, column]))
    return Hits(*map(np.concatenate, zip(*found, strict=True)))
