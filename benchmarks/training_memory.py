"""Peak memory of a very short `mitosis` run, on MIDOG-sized regions: it must not grow with their pixels."""

import json
import sys
import tempfile
from pathlib import Path

from speed import cold_start, script_output

RECIPE = """
base: mitosis
split: {val: 0.01}
normalise: null
propose: {mining_rounds: 1, schedule: {steps: 2}}
verify: {phases: [{variant: b0, mining_rounds: 0, schedule: {steps: 2, batch: 512, learning_rate: 0.001}},
                  {variant: b6, mining_rounds: 0, schedule: {steps: 1, batch: 64, learning_rate: 0.001}}]}
"""


def main(data: str, *counts: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        script_output("inputs.py", data, scratch)
        (scratch / "short.yaml").write_text(RECIPE)
        points = {"type": "MultiPoint", "coordinates": [[100 + 280 * step, 100 + 200 * step] for step in range(24)]}
        for count in map(int, counts):
            (regions := scratch / f"{count}-regions").mkdir()
            for index in range(count):
                (regions / f"r{index}.tif").symlink_to(scratch / "region.tif/image.tif")
                (regions / f"r{index}.geojson").write_text(json.dumps(points))
            command = [sys.executable, "-m", "metaphase", "train", scratch / "short.yaml", "--data", regions]
            seconds, peak = cold_start([*command, "--out", scratch / "out"], scratch / "out")
            print(f"{count} regions: {peak:.2f} GB, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
