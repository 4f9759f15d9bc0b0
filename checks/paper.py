"""The paper's recipe end to end at a reduced scale, then `process.py` on crops of cases that it has not seen."""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from midog_folder import labelled_crops, write_midog, write_training_folder

HERE = Path(__file__).parent
COMMAND = Path(sys.executable).with_name("metaphase")
LEAST_FOUND, LEAST_PRECISION = 10, 0.15  # points placed at random would have a precision of 0.02


def train(recipe: Path, data: Path, out: Path) -> dict[str, list[float]]:
    """Each stage's losses, as they were printed."""
    losses = defaultdict(list)
    with subprocess.Popen(
        [COMMAND, "train", recipe, "--data", data, "--out", out], stdout=subprocess.PIPE, text=True
    ) as child:
        for line in child.stdout:
            print(line, end="", flush=True)
            if match := re.match(r"(\w+): step .* loss ([\d.]+)", line):
                losses[match[1]].append(float(match[2]))
    if child.returncode:
        raise SystemExit("training failed")
    return losses


def score_with_process(bundle: Path, data: Path, scratch: Path, count: int) -> dict:
    write_midog(scratch / "held-out", dict(enumerate(labelled_crops(data, "val", 384, ("mitosis",))[:count], start=1)))
    folders = "--input", scratch / "held-out/images", "--output", scratch / "output", "--model-folder", bundle
    subprocess.check_output([sys.executable, HERE.parent / "process.py", *folders])
    figures = subprocess.check_output(
        [COMMAND, "evaluate", scratch / "output", scratch / "held-out/MIDOG.json", "--json"]
    )
    return json.loads(figures)["pooled"]


def main(data: Path, scratch: Path) -> bool:
    write_training_folder(data, scratch / "midog", 150)
    losses = train(HERE / "paper.yaml", scratch / "midog", scratch / "bundle")
    fell = [stage for stage, values in losses.items() if values[-1] < values[0]]
    found = score_with_process(scratch / "bundle", data, scratch, 60)
    print(f"Losses fell in: {', '.join(fell)}")
    print("Found {true_positives}, false {false_positives}, missed {false_negatives}; F1 {f1:.3f}".format(**found))
    return len(fell) == 3 and found["true_positives"] >= LEAST_FOUND and found["precision"] >= LEAST_PRECISION


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(sys.argv[1]), Path(folder)))
