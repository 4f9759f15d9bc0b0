"""Runs inside an image, for test.sh: is the job's surrounding the platform's, and its output valid and as expected?"""

import os
import socket
import sys
from pathlib import Path

import numpy as np

from metaphase.annotations.grand_challenge import OUTPUT_FILES, REJECTED_NAME, read_multiple_points
from metaphase.console import command_line
from metaphase.evaluation.metrics import count_optimal_matches

TOLERANCE_UM = 5
MAX_WRONG_SHARE = 0.05


def accepted_um(path: Path) -> np.ndarray:
    points = read_multiple_points(path)
    if any(point.name is None or point.probability is None for point in points):
        sys.exit(f"{path}: MIDOG 2025 needs a name and a probability for every point")
    return np.array([point.position_um[:2] for point in points if point.name != REJECTED_NAME]).reshape(-1, 2)


def main(task: str) -> None:
    faults = {
        "it runs as root": os.getuid() == 0,
        "/input is writable": not os.statvfs("/input").f_flag & os.ST_RDONLY,
        "it has a home folder": os.access(Path.home(), os.W_OK),
        "it has a network": any(name.startswith(("eth", "en", "tap")) for _, name in socket.if_nameindex()),
    }
    if any(faults.values()):
        sys.exit("unlike on the platform, " + ", and ".join(fault for fault, present in faults.items() if present))
    expected, found = (accepted_um(Path(folder, OUTPUT_FILES[task])) for folder in ("/input", "/output"))
    matched, extra, missing = count_optimal_matches(expected, found, TOLERANCE_UM)
    print(f"{matched} of {len(expected)} expected points found within {TOLERANCE_UM} µm, and {extra} others")
    if extra + missing > MAX_WRONG_SHARE * len(expected):
        sys.exit("the points differ from the expected ones")


if __name__ == "__main__":
    with command_line():
        main(sys.argv[1])
