"""Fine-tuning on real images: the time that each task takes, and the gain for a bundle that never saw the set."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = Path(sys.executable).with_name("metaphase")
WITHOUT_HE = "base: nuclei-transfer\ntranslate: null\nself_training: false\nhe: {schedule: {steps: 500}}\n"
TRAIN_IMAGES = 8


def few_images(source: Path, folder: Path) -> Path:
    """The set with only its first train images, and all of val."""
    folder.mkdir()
    (folder / "images").symlink_to((source / "images").resolve())
    header, *rows = (source / "images.csv").read_text().splitlines()
    rows = [row for row in rows if ",train," in row][:TRAIN_IMAGES] + [row for row in rows if ",val," in row]
    (folder / "images.csv").write_text("\n".join([header, *rows]))
    files = {"file"} | {row.split(",")[0] for row in rows}
    points = (source / "points.csv").read_text().splitlines()
    (folder / "points.csv").write_text("\n".join(row for row in points if row.split(",")[0] in files))
    return folder


def main(data: Path, scratch: Path) -> None:
    (scratch / "start.yaml").write_text(WITHOUT_HE)
    subprocess.check_output([COMMAND, "train", scratch / "start.yaml", "--data", data, "--out", scratch / "start"])
    for start, name in ((scratch / "start", "nuclei/brca-m2c"), ("mitosis", "mitosis/brecahad")):
        folder, began = few_images(data / name, scratch / Path(name).name), time.perf_counter()
        command = [COMMAND, "train", "--from", start, "--data", folder, "--out", f"{folder}-tuned"]
        (finding,) = (line for line in subprocess.check_output(command, text=True).splitlines() if "F1 on" in line)
        print(f"{name}: {finding}; {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder))
