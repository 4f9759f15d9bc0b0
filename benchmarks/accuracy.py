"""Accuracy of the shipped bundles: through the installed command, then with one thing changed at a time.

Test sets run only with --test. They are for reporting on a finished bundle, never for choosing one.
"""

import argparse
import io
import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import PIL.Image

from metaphase import MitosisDetector, NucleiDetector
from metaphase.annotations.dataset import read_image_list
from metaphase.annotations.labels import TASK_LABELS
from metaphase.annotations.sets import open_set
from metaphase.bundles.torch_engine import TorchEngine
from metaphase.evaluation.metrics import (
    MITOSIS_RADIUS_UM,
    NUCLEUS_RADIUS_UM,
    count_greedy_matches,
    count_optimal_matches,
    precision_recall_f1,
    ranked_hits,
)
from metaphase.evaluation.table import figures_table
from metaphase.result import positions

SETS = {
    "val": ["mitosis/mitos14-frames", "mitosis/brecahad", "mitosis/patches", "nuclei/brca-m2c", "nuclei/fluorescence"],
    "test": ["mitosis/midesec", "nuclei/tnbc", "nuclei/monuseg", "nuclei/fluorescence"],
}
BANDS = 0.3, 0.5, 0.7, 0.9
SHIFTS = (1, 0), (3, 5), (37, 101)


def through_the_command(task: str, folder: Path, split: str) -> dict:
    command = Path(sys.executable).with_name("metaphase")
    with tempfile.TemporaryDirectory() as out:
        subprocess.check_output([command, task, folder / "images.csv", "--split", split, "--out", out])
        return json.loads(subprocess.check_output([command, "evaluate", out, folder, "--split", split, "--json"]))


def jpeg_70(pixels: np.ndarray) -> np.ndarray:
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=70)
    return np.asarray(PIL.Image.open(file))


def scanned_at(coarse_mpp: float):
    def change(pixels: np.ndarray, mpp: float) -> tuple[np.ndarray, float]:
        scale = mpp / coarse_mpp
        return cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), coarse_mpp

    return change


CHANGES = {
    "colour cast": lambda pixels, mpp: ((255 * (pixels / 255) ** (1.25, 0.9, 0.8)).astype(np.uint8), mpp),
    "JPEG quality 70": lambda pixels, mpp: (jpeg_70(pixels), mpp),
    "blur, sigma 1 px": lambda pixels, mpp: (cv2.GaussianBlur(pixels, (0, 0), 1), mpp),
    "pixel size 10% high": lambda pixels, mpp: (pixels, mpp * 1.1),
    "pixel size 40% high": lambda pixels, mpp: (pixels, mpp * 1.4),
    "pixel size 10% low": lambda pixels, mpp: (pixels, mpp * 0.9),
    "0.5 µm/px": scanned_at(0.5),
    "1 µm/px": scanned_at(1),
}


class LabelledSet:
    def __init__(self, task: str, folder: Path, split: str) -> None:
        self.images = read_image_list(folder / "images.csv", split)
        labels = open_set(folder).labels
        self.truth = [labels[image.path].of(TASK_LABELS[task]) for image in self.images]
        self.count = count_greedy_matches if task == "mitosis" else count_optimal_matches
        self.radius = MITOSIS_RADIUS_UM if task == "mitosis" else NUCLEUS_RADIUS_UM

    def run(self, detector, change=lambda pixels, mpp: (pixels, mpp)) -> list:
        return [detector.detect(*change(np.asarray(PIL.Image.open(image.path)), image.mpp)) for image in self.images]

    def f1(self, results: list, column: str = "score", threshold: float | None = None) -> float:
        counts = []
        for image, truth, result in zip(self.images, self.truth, results, strict=True):
            accepted = result.candidates[result.candidates[column] >= (threshold or result.threshold)]
            # As a share of the image, since a change may resize it or misstate its pixel size.
            found = positions(accepted) / result.size_px * PIL.Image.open(image.path).size
            counts.append(self.count(truth * image.mpp, found * image.mpp))
        return precision_recall_f1(np.sum(counts, axis=0))[2]

    def share_right(self, results: list) -> str:
        """Candidates in each band of scores: their mean score, and the share that is right."""
        scores = [result.candidates["score"] for result in results]
        hits = [
            ranked_hits(truth * image.mpp, positions(result.candidates) * image.mpp, score, self.radius)
            for image, truth, result, score in zip(self.images, self.truth, results, scores, strict=True)
        ]
        score, hit = np.concatenate(scores), np.concatenate(hits)
        bands = np.digitize(score, BANDS)
        members = (bands == band for band in np.unique(bands))
        return "; ".join(f"{score[some].mean():.2f}: {hit[some].mean():.0%} of {some.sum()}" for some in members)

    def kept_after_shift(self, detector, results: list, shift: tuple[int, int]) -> float:
        def shifted(pixels, mpp):
            return cv2.copyMakeBorder(pixels, shift[1], 0, shift[0], 0, cv2.BORDER_REFLECT), mpp

        pairs = zip(results, self.run(detector, shifted), self.images, strict=True)
        counts = [
            self.count(before.points * image.mpp, (after.points - shift) * image.mpp) for before, after, image in pairs
        ]
        return precision_recall_f1(np.sum(counts, axis=0))[1]


def ablate(task: str, labelled: LabelledSet) -> None:
    kind = MitosisDetector if task == "mitosis" else NucleiDetector
    detector = kind(device="cpu")
    results = labelled.run(detector)
    rows = {
        "as shipped": labelled.f1(results),
        "float32 torch": labelled.f1(labelled.run(kind(device=TorchEngine("cpu")))),
    }
    if task == "mitosis":
        stages = detector.bundle.description
        single_look = stages.propose.model_copy(update={"second_look_um": 0})
        one_size = stages.scoring.model_copy(update={"shrinks": (1,)})
        own_searches = stages.scoring.model_copy(update={"search": None})
        unenlarged = stages.scoring.model_copy(update={"fine_grain": 0})
        removals = {
            "normalisation": {"normalise": None},
            "the second look": {"propose": single_look},
            "the shrunk view": {"scoring": one_size},
            "enlarging small cells": {"scoring": unenlarged},
            "sharing the search": {"scoring": own_searches},
        }
        for name, change in removals.items():
            bundle = replace(detector.bundle, description=stages.model_copy(update=change))
            rows[f"without {name}"] = labelled.f1(labelled.run(MitosisDetector(bundle, "cpu")))
        for column in ("detector_score", "verifier_score", "score"):
            best = max(labelled.f1(results, column, threshold) for threshold in np.arange(0.1, 0.99, 0.02))
            rows[f"{column} alone, at this set's best threshold"] = best
        rows |= {name: labelled.f1(labelled.run(detector, change)) for name, change in CHANGES.items()}
    for name, f1 in rows.items():
        print(f"  F1 {f1:.3f}  {name}")
    print(f"  right, by mean score: {labelled.share_right(results)}")
    kept = min(labelled.kept_after_shift(detector, results, shift) for shift in SHIFTS)
    print(f"  {kept:.1%} of detections kept after the worst of {len(SHIFTS)} shifts", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", choices=("mitosis", "nuclei"))
    parser.add_argument("--test", action="store_true")
    options = parser.parse_args()
    split = "test" if options.test else "val"
    for name in SETS[split]:
        task, folder = name.split("/")[0], options.data / name
        if options.task in (None, task):
            print(f"\n{name}, {split}\n{figures_table(through_the_command(task, folder, split))}", flush=True)
            if name != "mitosis/patches":  # cut around figures, so only its recall means anything
                ablate(task, LabelledSet(task, folder, split))


if __name__ == "__main__":
    main()
