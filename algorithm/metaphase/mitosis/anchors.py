"""From any RetinaNet's raw outputs to points."""

from dataclasses import dataclass

import cv2
import numpy as np

from metaphase.bundles.description import ProposeStage

_MOST_GROWTH = np.log(1000 / 16)  # detectron2's limit


@dataclass(frozen=True)
class Hits:
    """Anchors that fired, in the pixels of the network's input."""

    sample: np.ndarray  # index in the batch
    anchor_xy: np.ndarray
    xy: np.ndarray
    size: np.ndarray  # of the box
    kind: np.ndarray  # index of the class
    score: np.ndarray


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits.astype(np.float64) / 2)) / 2


def decode_anchors(outputs: list[np.ndarray], stage: ProposeStage, min_score: float) -> Hits:
    """`outputs` holds logits, then deltas, for each level. An anchor may fire for several classes."""
    found = []
    for level, logits, deltas in zip(stage.anchors, outputs[::2], outputs[1::2], strict=True):
        shapes = np.array(
            [size * ratio ** np.array([-0.5, 0.5]) for size in level.sizes_um for ratio in level.aspect_ratios]
        )
        layout = len(logits), len(shapes), -1, *logits.shape[2:]
        scores = sigmoid(logits.reshape(layout))
        sample, anchor, kind, row, column = fired = np.nonzero(scores >= min_score)
        anchor_xy = (np.stack([column, row], axis=1) + level.offset) * level.stride_um / stage.mpp
        shift, growth = np.hsplit(deltas.reshape(layout)[sample, anchor, :, row, column], 2)
        size = shapes[anchor] / stage.mpp
        found.append(
            (
                sample,
                anchor_xy,
                anchor_xy + shift * size,
                size * np.exp(growth.clip(max=_MOST_GROWTH)),
                kind,
                scores[fired],
            )
        )
    return Hits(*map(np.concatenate, zip(*found, strict=True)))


def suppress_overlaps(hits: Hits, max_overlap: float) -> Hits:
    """Non-maximum suppression within each class, for hits of one sample. The best come first."""
    boxes = np.column_stack([hits.xy - hits.size / 2, hits.size])
    kept = np.array(
        cv2.dnn.NMSBoxesBatched(boxes.tolist(), hits.score.tolist(), hits.kind.tolist(), 0, max_overlap), int
    )
    return Hits(*(column[kept] for column in vars(hits).values()))
