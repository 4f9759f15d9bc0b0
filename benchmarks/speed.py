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
YARDSTICK = "importing torchvision"
MOST_PEER_SECONDS = 500  # until then, the peer takes its turn in every round
FUNCTIONS = {"mitosis": "detect_mitoses", "nuclei": "detect_nuclei"}


def cold_starts(commands: dict[str, list], repeats: int, out: Path) -> dict[str, tuple[float, float]]:
    """Each command's median seconds from start to exit, and its highest peak memory in GB.

    They take turns, so that a slow minute on the machine falls on all of them.
    """
    return summarised([one_round(commands, out) for _ in range(repeats)])


def one_round(commands: dict[str, list], out: Path) -> dict[str, tuple[float, float]]:
    return {name: cold_start(command, out) for name, command in commands.items()}


def summarised(rounds: list[dict[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    return {
        name: (statistics.median(runs[name][0] for runs in rounds), max(runs[name][1] for runs in rounds))
        for name in rounds[0]
    }


def cold_start(command: list, out: Path) -> tuple[float, float]:
    shutil.rmtree(out, ignore_errors=True)  # a finished image would be skipped
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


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
    with tempfile.TemporaryDirectory() as inputs, tempfile.TemporaryDirectory() as scratch:
        script_output("inputs.py", options.data, inputs)
        out = Path(scratch, "run")
        for task in options.task or PEERS:
            for size, shape in SIZES.items():
                commands = {
                    f"{image.suffix} {name}": command
                    for image in sorted(Path(inputs).glob(f"{size}.*/*"), reverse=True)
                    for name, command in interfaces(task, image, out, options.device).items()
                }
                if task == "nuclei":
                    image = Path(inputs, f"fluorescence-{size}.tif/image.tif")
                    commands["fluorescence command"] = interfaces(task, image, out, options.device)["command"]
                if size == "field":
                    commands[YARDSTICK] = [sys.executable, "-c", "import torchvision"]
                peers, rounds = [], []
                for _ in range(options.repeats):
                    if not options.no_peers and sum(peers) < MOST_PEER_SECONDS:
                        peers.append(float(script_output("peers.py", task, *shape, MPP, options.device)))
                    rounds.append(one_round(commands, out))
                peer = statistics.median(peers) if peers else None
                print(f"\n{task}, {shape[0]} × {shape[1]} px" + (f"; {PEERS[task]}: {peer:.2f} s" if peer else ""))
                if peer and task == "mitosis":
                    paper = float(script_output("peers.py", "paper", *shape, MPP, options.device))
                    print(f"  the paper's generator and RetinaNet: {paper:.1f} s")
                for name, (seconds, peak) in summarised(rounds).items():
                    ratio = f"  {peer / seconds:5.1f} times faster" if peer and name != YARDSTICK else ""
                    print(f"  {name:21} {seconds:5.2f} s  {peak:.2f} GB{ratio}", flush=True)
                stages = script_output("stages.py", task, Path(inputs, f"{size}.tif/image.tif"), MPP, options.device)
                print(" ", json.loads(stages, parse_float=lambda text: round(float(text), 3)))
            cohort = interfaces(task, Path(inputs, "cohort"), out, options.device)
            seconds, peak = cold_starts(cohort, options.repeats, out)["command"]
            print(f"\n{task}, a folder of 40 fields: {seconds:.2f} s  {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
