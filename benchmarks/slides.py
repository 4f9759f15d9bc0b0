"""Whole slides through the command: time and memory against size, the cost of glass, and that of the report."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from speed import FUNCTIONS, MPP, cold_starts, script_output

SLIDES = ("20-in-20", "20-in-20-openslide", "20-in-1020", "200-in-200")
DETECTORS = {"mitosis": "MitosisDetector", "nuclei": "NucleiDetector"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", choices=FUNCTIONS, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        script_output("inputs.py", options.data, scratch)
        script_output("slide_inputs.py", options.data, scratch, *SLIDES)
        images = {"region": Path(scratch, "region.tif/image.tif")} | {
            name: Path(scratch, f"{name}.tif") for name in SLIDES
        }
        out, field = Path(scratch, "out"), Path(scratch, "field.tif/image.tif")
        for task in options.task or FUNCTIONS:
            seconds, per_mm2 = {}, {}
            for name, image in images.items():
                command = [Path(sys.executable).with_name("metaphase"), task, image, "--out", out, "--mpp", MPP]
                seconds[name], peak = cold_starts({name: command}, 3 if name == "region" else 1, out)[name]
                summary = json.loads((out / image.stem / "summary.json").read_text())
                per_mm2[name] = seconds[name] / summary["tissue_area_mm2"]
                print(
                    f"{task}, {name}: {summary['tissue_area_mm2']:.1f} mm², {summary['count']} found, "
                    f"{seconds[name]:.2f} s, {per_mm2[name]:.3f} s/mm², {peak:.2f} GB",
                    flush=True,
                )
            print(f"  200 mm² take {seconds['200-in-200'] / seconds['20-in-20']:.1f} times as long as 20")
            glass = (seconds["20-in-1020"] - seconds["20-in-20"]) / 1000 / per_mm2["200-in-200"]
            print(f"  glass costs {glass:.2%} of what tissue costs")
            for name, repeats in (("field", 5), ("region", 3), ("20-in-20", 1)):
                source = str(images.get(name, field))
                call = f"metaphase.{DETECTORS[task]}(report=%s).detect({source!r}).save({str(out)!r})"
                both = {flag: [sys.executable, "-c", f"import metaphase; {call % flag}"] for flag in ("False", "True")}
                (without, _), (with_, _) = cold_starts(both, repeats, out).values()
                print(f"  the report and hotspot add {with_ / without - 1:.1%} to {name}", flush=True)


if __name__ == "__main__":
    main()
