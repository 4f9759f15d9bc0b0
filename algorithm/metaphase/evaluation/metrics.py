"""Detection metrics, as plain functions on points in µm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

MITOSIS_RADIUS_UM = 7.5
NUCLEUS_RADIUS_UM = 5.0
_RECALL_STEPS = np.arange(0, 1.01, 0.01)
_BOOTSTRAP_DRAWS = 1000


@dataclass(frozen=True)
class ImageMatch:
    """How one image's predictions compare with its true points."""

    case: str
    domain: str
    counts: np.ndarray  # true positives, false positives and false negatives of the accepted points
    scores: np.ndarray  # of every candidate
    hits: np.ndarray  # whether each candidate found a true point that no better one had


def count_greedy_matches(truth: np.ndarray, predicted: np.ndarray, radius: float = MITOSIS_RADIUS_UM) -> np.ndarray:
    """True positives, false positives and false negatives, by MIDOG's own scorer."""
    from grand_challenge_metrics.scorers import score_detection  # slow to import, and nuclei do without it

    score = score_detection(ground_truth=truth, predictions=predicted, radius=radius)
    return np.array([score.true_positives, score.false_positives, score.false_negatives])


def count_optimal_matches(truth: np.ndarray, predicted: np.ndarray, radius: float = NUCLEUS_RADIUS_UM) -> np.ndarray:
    """The counts of a Hungarian matching that pairs nothing beyond `radius`, in time close to linear.

    Such a matching has as many pairs as any can, so a maximum matching of the sparse graph counts the same.
    """
    near = KDTree(truth).sparse_distance_matrix(KDTree(predicted), radius, output_type="ndarray")
    graph = csr_array((np.ones(len(near)), (near["i"], near["j"])), shape=(len(truth), len(predicted)))
    found = np.count_nonzero(maximum_bipartite_matching(graph) >= 0)
    return np.array([found, len(predicted) - found, len(truth) - found])


def ranked_hits(truth: np.ndarray, xy: np.ndarray, scores: np.ndarray, radius: float = MITOSIS_RADIUS_UM) -> np.ndarray:
    """Best score first, each candidate takes its nearest unclaimed true point."""
    from grand_challenge_metrics.scorers import find_hits_for_targets

    if not len(truth) or not len(xy):
        return np.zeros(len(xy), bool)
    return claim_in_order(find_hits_for_targets(targets=xy, predictions=truth, radius=radius), scores)


def claim_in_order(choices: Sequence[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Best score first, each candidate takes the first unclaimed of its `choices`. Returns which found one."""
    hits, claimed = np.zeros(len(scores), bool), set()
    for index in np.argsort(-scores, kind="stable"):
        if free := [point for point in choices[index] if point not in claimed]:
            claimed.add(free[0])
            hits[index] = True
    return hits


def precision_recall_f1(counts: np.ndarray) -> np.ndarray:
    """From counts on the last axis. A ratio of nothing to nothing is 1: no mistake was made."""
    found, false, missed = np.moveaxis(counts, -1, 0)
    right = np.stack([found, found, 2 * found], axis=-1)
    total = right + np.stack([false, missed, false + missed], axis=-1)
    return np.divide(right, total, out=np.ones(total.shape), where=total > 0)


def average_precision(ranked: np.ndarray, weights: np.ndarray, true_points: float) -> float:
    """Interpolated at 101 recall steps. `ranked` flags the hits, best first; each counts `weights` times."""
    if not true_points:
        return float(not weights.any())
    found, listed = np.cumsum(ranked * weights), np.cumsum(weights)
    best_beyond = np.maximum.accumulate((found / np.maximum(listed, 1))[::-1])[::-1]
    return float(np.append(best_beyond, 0)[np.searchsorted(found / true_points, _RECALL_STEPS)].mean())


def summarise(matches: Sequence[ImageMatch], with_ap: bool) -> dict:
    """Pooled figures, each with a 95% interval from resampling cases. One case gives no interval."""
    cases, case_of = np.unique([match.case for match in matches], return_inverse=True)
    counts = np.array([match.counts for match in matches])
    hits = np.concatenate([match.hits for match in matches])
    order = np.argsort(-np.concatenate([match.scores for match in matches]), kind="stable")
    ranked, ranked_case = hits[order], np.repeat(case_of, [len(match.hits) for match in matches])[order]

    def figures(case_weights: np.ndarray) -> list[float]:
        pooled = case_weights[case_of] @ counts
        ap = [average_precision(ranked, case_weights[ranked_case], pooled[0] + pooled[2])] if with_ap else []
        return [*precision_recall_f1(pooled), *ap]

    names = ["precision", "recall", "f1", *(["ap"] if with_ap else [])]
    draws = np.random.default_rng(0).multinomial(len(cases), np.full(len(cases), 1 / len(cases)), _BOOTSTRAP_DRAWS)
    intervals = np.percentile([figures(draw) for draw in draws], (2.5, 97.5), axis=0).T.tolist()
    return {
        "images": len(matches),
        "cases": len(cases),
        **dict(zip(("true_positives", "false_positives", "false_negatives"), counts.sum(axis=0).tolist(), strict=True)),
        **dict(zip(names, map(float, figures(np.ones(len(cases)))), strict=True)),
        "intervals": dict(zip(names, intervals, strict=True)) if len(cases) > 1 else None,
    }


def by_domain(matches: Sequence[ImageMatch], figures: Callable[[Sequence[ImageMatch]], dict]) -> dict:
    domains = sorted({match.domain for match in matches})
    return {
        "pooled": figures(matches),
        "domains": {name: figures([match for match in matches if match.domain == name]) for name in domains},
    }
