import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.evaluation.metrics import count_optimal_matches
from metaphase.images.reader import open_image

REPOSITORY = Path(__file__).parent.parent
COMMAND = Path(sys.executable).with_name("metaphase")


class RecordingEngine(OnnxEngine):
    """Keeps each image that one stage's network is given."""

    def __init__(self, stage_name, runners=None):
        self.stage_name, self.runners, self.images = stage_name, runners or OnnxEngine(), []

    def load(self, folder, stage):
        run = self.runners.load(folder, stage)

        def recording(batch):
            self.images.extend(batch)
            return run(batch)

        return recording if stage.name == self.stage_name else run


def run(*arguments, program=(COMMAND,), **options):
    command = [*map(str, program), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def succeed(*arguments, **options):
    done = run(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(*arguments, **options):
    """The one line that a failing command prints."""
    done = run(*arguments, **options)
    assert done.returncode == 1, done.stderr
    (line,) = done.stderr.splitlines()
    return line


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def rgb(source, mpp=0.25):
    image = open_image(source, mpp)
    return image.read_rgb(0, 0, image.width, image.height)


def matches(truth, found, radius_px):
    """Found, false and missed."""
    return tuple(count_optimal_matches(np.reshape(truth, (-1, 2)), found, radius_px).tolist())


def settled(network):
    """Batch norms that have seen data, so that outputs depend on the input."""
    import torch

    for module in network.modules():
        module.momentum = 1
    network(torch.rand(32, 3, 48, 48) * 4 - 2)
    return network.eval()


def joint_score(candidates):
    """The shipped mitosis bundle's score before calibration."""
    return candidates["detector_score"] ** 0.65 * candidates["verifier_score"] ** 0.35
