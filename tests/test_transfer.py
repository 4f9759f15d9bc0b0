"""Tiny transfers between drawn stains."""

import json

import numpy as np
import PIL.Image
import pytest
import torch

import metaphase
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.torch_engine import TorchEngine
from metaphase.synthetic import draw_sample
from metaphase_training.data.sets import load_splits
from metaphase_training.errors import TrainingError
from metaphase_training.nuclei.material import load_labelled
from metaphase_training.recipe import load_recipe
from metaphase_training.run import train
from metaphase_training.schema.common import Source
from metaphase_training.transfer.ensemble import judge_member
from support import RecordingEngine, matches, succeed

TINY = """
target: he
self_training: 1
normalise: {mixture: {schedule: {steps: 10, batch: 2}}, repair: {schedule: {steps: 4, batch: 1}}}
translate: {epochs: 3, members: 2, schedule: {steps: 9, batch: 1}}
he: &unet
  pretrained: null
  crop_um: 32
  schedule: {steps: 120, batch: 8, learning_rate: 0.005, validations: 2}
  augmentation: {colour: 0.3}
fluorescence: *unet
"""


def write_set(folder, stains, labelled):
    """Fluorescent nuclei are the smaller, as in real images."""
    folder.mkdir(exist_ok=True)
    images, points = ["file,split,mpp"], ["file,x,y,label"]
    for stain in stains:
        for seed, split in enumerate(["train"] * 5 + ["val", "test"], start=10 * len(stain)):
            sample, name = draw_sample(400, 400, mitoses=0, seed=seed), f"{stain}{seed}.png"
            glow = (np.clip(170 - sample.pixels[..., 0].astype(int), 0, 80) * 3).astype(np.uint8)
            PIL.Image.fromarray(sample.pixels if stain == "he" else glow).save(folder / name)
            images.append(f"{name},{split},{0.25 if stain == 'he' else 0.16}")
            points += [f"{name},{x},{y},nucleus" for x, y in sample.nuclei if stain in labelled]
    (folder / "images.csv").write_text("\n".join(images))
    (folder / "points.csv").write_text("\n".join(points))
    return folder


def recipe(folder, changes="", base="nuclei-transfer-normalised"):
    (folder / "tiny.yaml").write_text(f"base: {base}{TINY}")
    (folder / "changed.yaml").write_text(f"base: {folder / 'tiny.yaml'}\n{changes}")
    return str(folder / "changed.yaml")


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("both"), ("he", "fluorescence"), ("he", "fluorescence"))


@pytest.fixture(scope="module")
def bundle(both, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    train(recipe(folder), both, folder / "out", "cpu")
    return folder / "out"


def share_wrong(truth, result):
    return sum(matches(truth, result.points, 20)[1:]) / len(truth)


def test_the_bundle_finds_nuclei_in_the_stain_without_labels(bundle, resting):
    assert share_wrong(resting.nuclei, metaphase.detect_nuclei(resting.pixels, 0.25, model=bundle)) < 0.25
    assert json.loads((bundle / "validation.json").read_text())["members"] == {"2": "kept", "3": "kept"}
    assert PIL.Image.open(bundle / "ensemble.png").width == 4 * 164


@pytest.mark.slow
def test_removing_the_targets_labels_changes_nothing(bundle, tmp_path):
    train(
        recipe(tmp_path), write_set(tmp_path / "set", ("he", "fluorescence"), ["fluorescence"]), tmp_path / "out", "cpu"
    )
    for name in ("bundle.json", "he.safetensors", "he.onnx", "repair.safetensors", "validation.json", "MODEL_CARD.md"):
        assert (tmp_path / "out" / name).read_bytes() == (bundle / name).read_bytes(), name


@pytest.mark.slow
def test_a_second_round_of_self_training_has_a_teacher_of_its_own(both, resting, tmp_path):
    train(recipe(tmp_path, "self_training: 2\nnormalise: null\ntranslate: null"), both, out := tmp_path / "out", "cpu")
    assert len({path.read_bytes() for path in out.rglob("he.safetensors")}) == 3
    assert share_wrong(resting.nuclei, metaphase.detect_nuclei(resting.pixels, 0.25, model=out)) < 0.25


@pytest.mark.parametrize("runners", [OnnxEngine(), TorchEngine("cpu")], ids=["onnx", "torch"])
def test_the_bundle_normalises_when_it_runs(runners, bundle, resting):
    cast = (255 * (resting.pixels / 255) ** (0.7, 1.3, 1.5)).astype(np.uint8)
    detector = metaphase.NucleiDetector(bundle, engine := RecordingEngine("he", runners))
    for pixels in (resting.pixels, cast):
        assert share_wrong(resting.nuclei, detector.detect(pixels, 0.25)) < 0.25
    first, second = engine.images
    assert np.abs(first - second.astype(int)).mean() < np.abs(resting.pixels - cast.astype(int)).mean() / 3


@pytest.mark.slow
def test_a_folder_of_unlabelled_fluorescence_gets_a_bundle(resting, fluorescence, tmp_path):
    unlabelled = write_set(tmp_path / "glow", ["fluorescence"], [])
    for table in unlabelled.glob("*.csv"):
        table.unlink()
    longer = "fluorescence: {schedule: {steps: 300}}"
    settings = recipe(tmp_path, f"target: auto\nnormalise: null\nself_training: false\n{longer}")
    folders = (
        "--data",
        write_set(tmp_path / "he", ["he"], ["he"]),
        "--unlabelled",
        unlabelled,
        "--out",
        tmp_path / "out",
    )
    succeed("train", settings, *folders, "--mpp", 0.25)
    assert share_wrong(resting.nuclei, metaphase.detect_nuclei(fluorescence, 0.25, model=tmp_path / "out")) < 0.25


def test_a_wrong_stain_or_too_few_images_is_refused_before_training(tmp_path):
    labelled, same, few = (
        write_set(tmp_path / name, ["he" if name != "few" else "glow"], ["he"]) for name in ("a", "same", "few")
    )
    for path in [*few.glob("*.csv"), *same.glob("*.csv"), *sorted(few.glob("*.png"))[2:]]:
        path.unlink()
    for path in same.iterdir():
        path.rename(path.with_stem(f"other-{path.stem}"))
    for unlabelled, cause in ((same, "other-he20.png: wrong stain"), (few, "too few images.*there are 2")):
        with pytest.raises(TrainingError, match=cause):
            train("nuclei-transfer", labelled, tmp_path / "out", unlabelled=unlabelled, mpp=0.25)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        (lambda pixels: pixels // 2 + 60, "kept"),
        (lambda pixels: 255 - pixels, "inverted"),
        (lambda pixels: pixels // 64 * 2, "collapsed"),
        (lambda pixels: np.roll(pixels, 60, axis=0), "collapsed"),
    ],
)
def test_members_are_judged_by_their_labelled_points(change, verdict, both):
    unet = load_recipe("nuclei").he
    given = load_labelled(load_splits(both, [Source(folder=".")], "nuclei").train[:3], "he", unet.stage, unet.labels)
    assert judge_member(given, [image.with_pixels(change(image.pixels)) for image in given], "he") == verdict


@pytest.mark.slow
def test_the_experiments_resume_and_report_every_arm(both, tmp_path, monkeypatch):
    changes = "self_training: 0\nnormalise: null\nruns: 2\nlabel_counts: [60]\nhe: {schedule: {steps: 12}}"
    settings = recipe(tmp_path, changes, "nuclei-experiments")
    train(settings, both, tmp_path / "out", "cpu")
    trials = json.loads((tmp_path / "out/trials.json").read_text())
    arms = {(trial["supervision"], trial["images"], trial["labels"]) for trial in trials}
    assert (len(trials), len(arms)) == (12, 6)
    assert "| cross against intra | 60 |" in (tmp_path / "out/FINDINGS.md").read_text()
    assert all(PIL.Image.open(tmp_path / f"out/figure-{number}.png").width > 1000 for number in (4, 5))
    monkeypatch.setattr(torch.autograd, "backward", None)  # nothing is left to train
    train(settings, both, tmp_path / "out", "cpu")
    assert json.loads((tmp_path / "out/trials.json").read_text()) == trials
