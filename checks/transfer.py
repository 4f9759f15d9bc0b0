"""IF2HE from scratch, without a label of H&E, scored on the test sets. Fails below the paper's F1."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

COMMAND = Path(sys.executable).with_name("metaphase")
GOALS = {"tnbc": 0.85, "monuseg": 0.81}


def f1_on_test(bundle: Path, folder: Path, out: Path) -> float:
    subprocess.check_output(
        [COMMAND, "nuclei", folder / "images.csv", "--split", "test", "--model", bundle, "--out", out]
    )
    figures = subprocess.check_output([COMMAND, "evaluate", out, folder, "--split", "test", "--json"])
    return json.loads(figures)["pooled"]["f1"]


def main(data: Path, scratch: Path) -> bool:
    subprocess.run([COMMAND, "train", "nuclei-transfer", "--data", data, "--out", scratch / "bundle"], check=True)
    f1 = {name: f1_on_test(scratch / "bundle", data / "nuclei" / name, scratch / name) for name in GOALS}
    print("F1:", ", ".join(f"{name} {f1[name]:.3f} (goal {goal})" for name, goal in GOALS.items()))
    return all(f1[name] >= goal for name, goal in GOALS.items())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(Path(sys.argv[1]), Path(folder)))
