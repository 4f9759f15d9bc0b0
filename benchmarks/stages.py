"""Where a run's time goes, and what a loaded detector takes. Prints seconds as JSON."""

import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

STEPS = {
    "mitosis": {
        "detector": ["find_tissue", "fit_recolouring", "best_of_views"],
        "views": ["propose", "local_shrinks", "second_look"],
    },
    "nuclei": {"detector": ["find_tissue", "search"]},
}
seconds: Counter[str] = Counter()


def timed(label, function):
    def wrapper(*args, **kwargs):
        start = time.perf_counter()
        result = function(*args, **kwargs)
        seconds[label] += time.perf_counter() - start
        return result

    return wrapper


def main(task: str, path: str, mpp: str, device: str) -> None:
    metaphase = timed("import", __import__)("metaphase")
    from metaphase.images.reader import open_image

    module = sys.modules[f"metaphase.{task}.detector"]
    kind = metaphase.MitosisDetector if task == "mitosis" else metaphase.NucleiDetector
    detector = timed("import", kind)(device=device)
    timed("load networks", detector.wait_until_loaded)()
    image = timed("decode", open_image)(path, float(mpp))
    with ExitStack() as patches, tempfile.TemporaryDirectory() as out:
        for name, steps in STEPS[task].items():
            caller = sys.modules[f"metaphase.{task}.{name}"]
            for step in steps:
                patches.enter_context(patch.object(caller, step, timed(step, getattr(caller, step))))
        result = detector.detect(image)
        timed("write", result.save)(out)

    def warm_seconds() -> float:
        start = time.perf_counter()
        detector.detect(image)
        return time.perf_counter() - start

    report = {
        "stages": seconds,
        "candidates": len(result.candidates),
        "warm": sorted(warm_seconds() for _ in range(3))[1],
    }
    if task == "mitosis":
        with patch.object(module, "fit_recolouring", lambda *_: lambda pixels: pixels):
            report["warm, without normalisation"] = sorted(warm_seconds() for _ in range(3))[1]
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
