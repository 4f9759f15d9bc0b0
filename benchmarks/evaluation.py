"""Time and peak memory of `metaphase evaluate`: on the val sets, and on as many points as a slide has."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from speed import cold_starts

COMMAND = Path(sys.executable).with_name("metaphase")
SETS = ("mitosis/mitos14-frames", "mitosis/patches", "nuclei/brca-m2c")
NUCLEI_PER_UM2 = 0.007


def write_points(folder: Path, count: int) -> None:
    """A labelled set of one image at 1 µm/px, and a result that finds each nucleus a little off."""
    chance, side = random.Random(0), (count / NUCLEI_PER_UM2) ** 0.5
    (folder / "out/slide").mkdir(parents=True)
    (folder / "images.csv").write_text("file,mpp,split\nslide.tif,1,val\n")
    with (folder / "points.csv").open("w") as truth, (folder / "out/slide/detections.csv").open("w") as found:
        print("file,x,y,label", file=truth)
        print("x_px,y_px,score", file=found)
        for _ in range(count):
            x, y = chance.uniform(0, side), chance.uniform(0, side)
            print(f"slide.tif,{x:.1f},{y:.1f},nucleus", file=truth)
            print(f"{chance.gauss(x, 1.5):.1f},{chance.gauss(y, 1.5):.1f},0.9", file=found)


def main(data: Path, scratch: Path) -> None:
    runs = {}
    for name in SETS:
        task, out = name.split("/")[0], scratch / name
        subprocess.check_output([COMMAND, task, data / name / "images.csv", "--split", "val", "--out", out])
        runs[name] = out, data / name
    for count in (100_000, 1_000_000):
        write_points(folder := scratch / str(count), count)
        runs[f"{count:,} nuclei"] = folder / "out", folder
    commands = {name: [COMMAND, "evaluate", *folders, "--split", "val"] for name, folders in runs.items()}
    for name, (seconds, peak) in cold_starts(commands, 3, scratch / "none").items():
        print(f"{name}: {seconds:.2f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
