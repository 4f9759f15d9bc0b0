"""From a hotspot's count to a rate, its interval and the Nottingham mitotic score."""

import math
from functools import cache
from typing import Any

import numpy as np

from metaphase.mitosis.hotspot import Hotspot

NOTTINGHAM_CUT_OFFS_PER_MM2 = (3.65, 7.3)  # Elston and Ellis's 10 and 20 figures in ten fields of 0.274 mm²
LEAST_TISSUE_SHARE = 0.5


def describe_count(count: int, hotspot: Hotspot, nottingham: bool, nuclei: int | None) -> dict[str, Any]:
    """What follows from `count` figures in the hotspot's tissue. The interval is Garwood's exact one, at 95%."""
    area = hotspot.tissue_area_mm2
    bounds = _poisson_intervals(2 ** count.bit_length())[count].tolist()
    described: dict[str, Any] = {
        "count": count,
        "count_per_mm2": round(count / area, 2) if area else None,
        "count_per_mm2_interval": [round(bound / area, 2) for bound in bounds] if area else None,
    }
    if nuclei is not None:
        described |= {"nuclei": nuclei, "count_per_1000_nuclei": round(1000 * count / nuclei, 2) if nuclei else None}
    if not nottingham:
        return described
    if area < (least := LEAST_TISSUE_SHARE * hotspot.area_mm2):
        reason = f"too little tissue: the hotspot holds {area:.2g} mm², and a score needs {least:.3g}"
        return described | {"nottingham": {"score": None, "spans_cut_off": None, "reason": reason}}
    score, low, high = (1 + sum(n / area >= cut for cut in NOTTINGHAM_CUT_OFFS_PER_MM2) for n in (count, *bounds))
    return described | {"nottingham": {"score": score, "spans_cut_off": low != high, "reason": None}}


def describe_hotspot(hotspot: Hotspot, nottingham: bool, nuclei: int | None) -> dict[str, Any]:
    x, y, width, height = (round(float(length), 3) for length in (*hotspot.centre, *hotspot.size))
    place = {"x_px": x, "y_px": y, "width_px": width, "height_px": height, "area_mm2": hotspot.area_mm2}
    counted = describe_count(hotspot.count, hotspot, nottingham, nuclei)
    return place | {"tissue_area_mm2": round(hotspot.tissue_area_mm2, 6)} | counted


@cache
def _poisson_intervals(counts: int) -> np.ndarray:
    """Those of 0 to `counts` - 1, by Newton's method. Importing scipy would add a fifth to a small image's run."""
    count = np.arange(counts)
    at_most = count[:, None] - count[: 8 * math.isqrt(counts)]  # earlier terms are negligible
    log_factorials = np.where(at_most >= 0, np.log(count.clip(1)).cumsum()[at_most], np.inf)
    means = []
    for share, z in ((0.975, -1.96), (0.025, 1.96)):
        mean = (count + 1) * (1 - 1 / (9 * count + 9) + z / (3 * np.sqrt(count + 1))) ** 3  # Wilson and Hilferty
        for _ in range(3):
            terms = np.exp(at_most * np.log(mean)[:, None] - mean[:, None] - log_factorials)
            mean += (terms.sum(axis=1) - share) / terms[:, 0]
        means.append(mean)
    return np.column_stack([np.append(0, means[0][:-1]), means[1]])
