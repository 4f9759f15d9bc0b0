"""From the UNet's four classes to the centres of nuclei, chosen by the rule of the paper's section 2.2."""

from dataclasses import dataclass
from enum import IntEnum

import cv2
import numpy as np

_VOTE_POWER = 4  # a pixel weighs its score to this power, so that a lesser peak in the cell hardly pulls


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
    """Each cell's centre as x, y and its highest score, in the posteriors' pixels.

    The top of the score is flat, so a mean over it lies nearer the true centre than its highest pixel does.
    """
    inside = posteriors.outside < edge_threshold
    count, cells = cv2.connectedComponents(inside.view(np.uint8), connectivity=4)
    row, column = np.nonzero(inside)
    cell, score = cells[inside].astype(int) - 1, posteriors.centre[inside].astype(float)
    highest = np.zeros(count - 1)
    np.maximum.at(highest, cell, score)
    votes = score**_VOTE_POWER + 1e-30
    x, y, total = (np.bincount(cell, votes * values) for values in (column, row, 1))
    return np.column_stack([x / total + 0.5, y / total + 0.5, highest])[highest >= centre_threshold]
