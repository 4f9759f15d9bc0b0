"""Fine-tuning, and training on sets as users have them."""

import json
import re
import shutil
import socket
import subprocess

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import metaphase
from metaphase.bundles.bundle import SHIPPED
from metaphase.synthetic import draw_sample
from metaphase_training.data.sets import OWN_SET, load_splits
from metaphase_training.run import train
from metaphase_training.schema.common import SplitShares
from support import COMMAND, REPOSITORY, matches, succeed

QUICK = """
base: fine-tune
propose: {steps: 6, batch: 1}
verify: {steps: 1, batch: 4}
nuclei: {steps: 6, batch: 2}
normalise: {steps: 60}
"""


def write_project(folder, count, label="mitosis", size=600):
    """As exported from QuPath."""
    folder.mkdir()
    for seed in range(count):
        sample = draw_sample(size, size, mitoses=6, seed=seed)
        sample.save(folder / f"{seed}.tif")
        geometry = {
            "type": "MultiPoint",
            "coordinates": (sample.mitoses if label == "mitosis" else sample.nuclei).tolist(),
        }
        if label:
            (folder / f"{seed}.geojson").write_text(json.dumps([{"type": "Feature", "geometry": geometry}]))
    return folder


@pytest.fixture
def quick(tmp_path):
    (tmp_path / "quick.yaml").write_text(QUICK)
    return str(tmp_path / "quick.yaml")


def share_kept(bundle, task, stage):
    """Of the change that training made to a batch norm's means, which are stored unrounded."""
    name = "body.backbone.bn1.running_mean"
    start, saved = (load_file(folder / f"{stage}.safetensors")[name] for folder in (SHIPPED / task, bundle))
    trained = torch.load(bundle / f"checkpoints/{stage}.pt")["selected"][f"network.{name}"]
    return ((saved - start).norm() / (trained - start).norm()).item()


def test_the_worked_example_in_the_docs(quick, sample, tmp_path):
    """Its commands as written, but for a shorter schedule."""
    write_project(tmp_path / "project", 4)
    sample.save(tmp_path / "new-slide.tif")
    block = re.search(r"## A worked example.*?```sh\n(.*?)```", (REPOSITORY / "docs/training.md").read_text(), re.S)[1]
    lines = [line.split("#")[0].replace("train --from", f"train {quick} --from").split() for line in block.splitlines()]
    printed = "".join(succeed(*line[1:], cwd=tmp_path) for line in lines)
    assert re.search(r"F1 on 1 held-out case: (1.000|0.9\d+) before, (1.000|0.[89]\d+) after", printed)
    assert "new-slide.tif: 5 found" in printed
    assert share_kept(tmp_path / "our-model", "mitosis", "propose") == pytest.approx(18 / (18 + 50), abs=1e-3)
    assert metaphase.MitosisDetector(tmp_path / "our-model", "cpu").bundle.description.scout is None
    board = EventAccumulator(str(tmp_path / "our-model/checkpoints/logs/propose")).Reload()
    assert (board.Scalars("loss")[-1].step, board.Tags()["images"]) == (6, ["samples"])


def test_one_labelled_image_tunes_its_stain_and_keeps_the_other(quick, tmp_path):
    printed = succeed(
        "train",
        quick,
        "--from",
        "nuclei",
        "--data",
        write_project(tmp_path / "one", 1, "nucleus"),
        "--out",
        tmp_path / "out",
    )
    assert "held-out parts of the only case" in printed
    kept = [
        (tmp_path / "out" / name).read_bytes() == (SHIPPED / "nuclei" / name).read_bytes()
        for name in ("he.onnx", "fluorescence.onnx")
    ]
    assert kept == [False, True]
    nuclei = int(re.search(r"\| \. \| \d+ \| (\d+) \|", (tmp_path / "out/MODEL_CARD.md").read_text())[1])
    assert share_kept(tmp_path / "out", "nuclei", "he") == pytest.approx(nuclei / (nuclei + 1000), abs=1e-3)


def test_tuning_resumes_from_its_own_start_after_that_bundle_was_replaced(quick, tmp_path):
    start, out = shutil.copytree(SHIPPED / "nuclei", tmp_path / "start"), tmp_path / "out"
    project = write_project(tmp_path / "one", 1, "nucleus")
    train(quick, project, out, "cpu", start=str(start))
    unbroken = (out / "he.safetensors").read_bytes()
    (out / "he.safetensors").unlink()

    stored = json.loads((start / "bundle.json").read_text())
    stored["stages"][0]["decoder_channels"] = stored["stages"][1]["decoder_channels"]
    (start / "bundle.json").write_text(json.dumps(stored))
    shutil.copy(start / "fluorescence.safetensors", start / "he.safetensors")
    train(quick, project, out, "cpu", start=str(start))
    assert (out / "he.safetensors").read_bytes() == unbroken


def test_unlabelled_images_fit_the_normalisation_alone(quick, sample, tmp_path):
    train(quick, write_project(tmp_path / "scans", 3, None), tmp_path / "out", "cpu", start="mitosis")
    distance = json.loads((tmp_path / "out/validation.json").read_text())["colour_distance"]
    assert distance["after"] < distance["before"]
    assert (tmp_path / "out/propose.onnx").read_bytes() == (SHIPPED / "mitosis/propose.onnx").read_bytes()
    assert matches(
        sample.mitoses, metaphase.detect_mitoses(sample.pixels, 0.25, model=tmp_path / "out").points, 30
    ) == (5, 0, 0)


def test_a_review_trains_on_what_was_reviewed_and_nothing_else(quick, sample, sample_file, tmp_path):
    decisions = [{"x": x, "y": y, "label": "mitosis"} for x, y in sample.mitoses[:4].tolist()]
    review = {
        "format": "metaphase-review",
        "format_version": 1,
        "source": "C:\\scans\\sample.tif",
        "size_px": [900, 700],
    }
    review |= {"mpp": [0.25, 0.25], "decisions": decisions, "undecided": sample.mitoses[4:].tolist(), "searched": None}
    (tmp_path / "sample.review.json").write_text(json.dumps(review))
    examples = load_splits(tmp_path / "sample.review.json", [OWN_SET], "mitosis").train
    assert sum(len(example.points("mitosis")) for example in examples) == 4
    assert not any(len(example.window.holding(sample.mitoses[4:])) for example in examples)
    for example in examples:
        x, y = example.points("mitosis")[0].astype(int)
        full_x, full_y = example.window.corners[0] + (x, y)
        np.testing.assert_array_equal(example.open().read(x, y, x + 9, y + 9), sample.pixels[full_y:, full_x:][:9, :9])
    train(quick, tmp_path / "sample.review.json", tmp_path / "out", "cpu", start="mitosis")
    assert json.loads((tmp_path / "out/validation.json").read_text())["after"]["found"] >= 1
    for stage, checkpoint, layer in ("propose", "propose", "logits"), ("verify", "verify-1-b6", "_fc"):
        start, saved = (
            load_file(folder / f"{stage}.safetensors") for folder in (SHIPPED / "mitosis", tmp_path / "out")
        )
        tuned = torch.load(tmp_path / f"out/checkpoints/{checkpoint}.pt")["selected"]
        name = f"body.{layer}.bias"
        share = (saved[name] - start[name]).norm() / (tuned[f"network.{name}"] - start[name]).norm()
        assert share.item() == pytest.approx(3 / 53, abs=0.005)  # the fourth figure is held out


def test_cases_without_a_split_are_dealt_as_the_paper_deals_them(tmp_path):
    splits = load_splits(
        write_project(tmp_path / "set", 50, size=150), [OWN_SET], "mitosis", SplitShares(test=0.3, val=0.2)
    )
    assert [len(split) for split in (splits.train, splits.val, splits.test)] == [28, 7, 15]


@pytest.mark.slow
def test_two_processes_train_one_model_and_resume_exactly(tmp_path):
    data = write_project(tmp_path / "set", 3, "nucleus", 400)
    (tmp_path / "two.yaml").write_text(
        "base: nuclei\ncheckpoint_seconds: 0\nmemory_gb: 0\nhe: {pretrained: null, schedule: {steps: 60, batch: 4}}"
    )

    def launch(out):
        with socket.create_server(("127.0.0.1", 0)) as free:
            options = ["--multi_gpu", "--num_processes", 2, "--main_process_port", free.getsockname()[1]]
        training = ["-m", "metaphase", "train", tmp_path / "two.yaml", "--data", data, "--out", out, "--device", "cpu"]
        command = map(str, [COMMAND.with_name("accelerate"), "launch", *options, *training])
        return subprocess.Popen(list(command), stdout=subprocess.PIPE, text=True)

    with launch(tmp_path / "broken") as child:
        assert any("step 24 of 60" in line for line in child.stdout)
        child.terminate()
    for out, expected in (("broken", "resuming after step"), ("whole", "on 2 × cpu")):
        with launch(tmp_path / out) as child:
            assert (child.stdout.read().count(expected), child.wait()) == (1, 0)
    assert (tmp_path / "broken/he.safetensors").read_bytes() == (tmp_path / "whole/he.safetensors").read_bytes()
    sample = draw_sample(400, 400, mitoses=0, seed=9)
    found = metaphase.detect_nuclei(sample.pixels, 0.25, model=tmp_path / "whole")
    assert matches(sample.nuclei, found.points, 20)[0] > 0.7 * len(sample.nuclei)
