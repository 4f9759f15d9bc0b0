"""Time and peak memory through each interface, beside the peers in the same run.

Everything runs in a child process: a child's peak memory starts from its parent's, so this one stays small.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
MPP = 0.25
SIZES = {"field": (1024, 1024), "region": (7215, 5412)}
PEERS = {"mitosis": "FCOS-ResNet18", "nuclei": "InstanSeg's UNet"}
FUNCTIONS = {"mitosis": "detect_mitoses", "nuclei": "detect_nuclei"}


def cold_start(command: list, repeats: int, out: Path) -> tuple[float, float]:
    """Median seconds from start to exit, and the highest peak memory in GB."""
    seconds, peaks = [], []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)  # a finished image would be skipped
        start = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss * 1024 / 1e9)
        if status:
            raise SystemExit(f"failed: {command}")
    return statistics.median(seconds), max(peaks)


def script_output(name: str, *arguments: object) -> str:
    return subprocess.check_output([sys.executable, HERE / name, *map(str, arguments)], text=True)


def interfaces(task: str, image: Path, out: Path, device: str) -> dict[str, list]:
    call = f"import metaphase; metaphase.{FUNCTIONS[task]}({str(image)!r}, {MPP}, device={device!r}).save({str(out)!r})"
    command = [Path(sys.executable).with_name("metaphase"), task, image, "--out", out, "--mpp", MPP, "--device", device]
    if image.suffix != ".tif":
        return {"command": command}
    process = [sys.executable, HERE.parent / "process.py", "--task", task, "--input", image.parent, "--output", out]
    return {"command": command, "Python API": [sys.executable, "-c", call], "process.py": process}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--task", choices=PEERS, action="append")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="skip the peers, which take minutes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as out:
        script_output("inputs.py", options.data, inputs)
        seconds, _ = cold_start([sys.executable, "-c", "import torchvision"], options.repeats, Path(out, "run"))
        print(f"importing torchvision: {seconds:.2f} s")
        for task in options.task or PEERS:
            for size, shape in SIZES.items():
                peer = None if options.no_peers else float(script_output("peers.py", task, *shape, MPP, options.device))
                print(f"\n{task}, {shape[0]} × {shape[1]} px" + (f"; {PEERS[task]}: {peer:.2f} s" if peer else ""))
                if peer and task == "mitosis":
                    paper = float(script_output("peers.py", "paper", *shape, MPP, options.device))
                    print(f"  the paper's generator and RetinaNet: {paper:.1f} s")
                for image in sorted(Path(inputs).glob(f"{size}.*/*"), reverse=True):
                    for name, command in interfaces(task, image, Path(out, "run"), options.device).items():
                        seconds, peak = cold_start(command, options.repeats, Path(out, "run"))
                        ratio = f"  {peer / seconds:5.1f} times faster" if peer else ""
                        print(f"  {image.suffix:5} {name:11} {seconds:5.2f} s  {peak:.2f} GB{ratio}", flush=True)
                stages = script_output("stages.py", task, Path(inputs, f"{size}.tif/image.tif"), MPP, options.device)
                print(" ", json.loads(stages, parse_float=lambda text: round(float(text), 3)))
            command = interfaces(task, Path(inputs, "cohort"), Path(out, "run"), options.device)["command"]
            seconds, peak = cold_start(command, options.repeats, Path(out, "run"))
            print(f"\n{task}, a folder of 40 fields: {seconds:.2f} s  {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
