"""From the UNet's four classes to the centres of nuclei, by the rule of the paper's section 2.2."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np


class VoronoiClass(IntEnum):
    BACKGROUND = 0
    EDGE = 1
    OBJECT = 2
    CENTRE = 3


@dataclass(frozen=True)
class Posteriors:
    outside: np.ndarray  # background or edge
    centre: np.ndarray

    @classmethod
    def from_logits(cls, logits: np.ndarray) -> "Posteriors":
        """`logits` is 4 × rows × columns."""
        odds = np.exp(logits - logits.max(axis=0))
        total = odds.sum(axis=0)
        return cls((odds[VoronoiClass.BACKGROUND] + odds[VoronoiClass.EDGE]) / total, odds[VoronoiClass.CENTRE] / total)


def find_centres(posteriors: Posteriors, edge_threshold: float, centre_threshold: float) -> np.ndarray:
    """Each cell's likeliest centre as x, y and score, in the posteriors' pixels."""
    inside = posteriors.outside < edge_threshold
    _, cells = cv2.connectedComponents(inside.view(np.uint8), connectivity=4)
    row, column = np.nonzero(inside & (posteriors.centre >= centre_threshold))
    score = posteriors.centre[row, column]
    ranked = np.argsort(-score, kind="stable")
    best = ranked[np.unique(cells[row, column][ranked], return_index=True)[1]]
    return np.column_stack([column[best] + 0.5, row[best] + 0.5, score[best]])
