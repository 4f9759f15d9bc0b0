"""Tiny runs of `metaphase train` on drawn images, which never make a shipped model."""

import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import PIL.Image
import pytest
import torch
from safetensors.torch import load_file

import metaphase
from metaphase.bundles.bundle import SHIPPED, open_bundle
from metaphase.bundles.description import MitosisDescription, VerifyStage
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.weights import load_network, save_network
from metaphase.networks.build import build_network
from metaphase.networks.efficientnet import build_efficientnet
from metaphase.synthetic import draw_sample
from metaphase_training import export
from metaphase_training.context import Run
from metaphase_training.data.atlas import Atlas
from metaphase_training.data.geometry import random_views
from metaphase_training.data.sets import load_splits
from metaphase_training.errors import TrainingError
from metaphase_training.export import export_sharing_weights
from metaphase_training.loop import Objective, fit
from metaphase_training.mitosis import mining
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.pruning import prune
from metaphase_training.mitosis.scenes import draw_cells
from metaphase_training.nuclei.material import load_labelled
from metaphase_training.nuclei.unet import train_unet
from metaphase_training.pretrained import grow_efficientnet
from metaphase_training.recipe import load_recipe
from metaphase_training.run import train
from metaphase_training.schema.common import Augmentation, Schedule, Source
from metaphase_training.stem import fold_stem
from support import COMMAND, matches, settled, succeed

MITOSIS = """
base: mitosis
name: tiny
normalise: {stage: {target: drawn}, schedule: {steps: 20, batch: 8}}
propose: {pretrained: null, mining_rounds: 1, schedule: {steps: 60, batch: 1}}
verify:
  pretrained: null
  stage: {variant: b1, crop_um: 12}
  phases:
    - {variant: b0, mining_rounds: 1, schedule: {steps: 70, batch: 24, learning_rate: 0.002}}
    - {variant: b1, mining_rounds: 0, schedule: {steps: 4, batch: 80, learning_rate: 0.0001}}
"""
NUCLEI = "base: nuclei\nhe: {pretrained: null, crop_um: 32, schedule: {steps: 100, batch: 8}}\n"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    images, points = ["file,case,split,mpp,domain", "never-opened.png,t,test,0.25,drawn"], ["file,x,y,label"]
    for seed, split in enumerate(["train"] * 3 + ["val"] * 2, start=1):
        sample = draw_sample(600, 600, mitoses=6, seed=seed)
        PIL.Image.fromarray(sample.pixels).save(folder / f"{seed}.png")
        images.append(f"{seed}.png,{seed},{split},0.25,drawn")
        for label, centres in (("mitosis", sample.mitoses), ("nucleus", sample.nuclei)):
            points += [f"{seed}.png,{x},{y},{label}" for x, y in centres]
    for name, text in {
        "images.csv": "\n".join(images),
        "points.csv": "\n".join(points),
        "mitosis.yaml": MITOSIS,
        "nuclei.yaml": NUCLEI,
    }.items():
        (folder / name).write_text(text)
    return folder


def arguments(drawn, task, out):
    return "train", drawn / f"{task}.yaml", "--data", drawn, "--out", out, "--device", "cpu"


@pytest.fixture(scope="module")
def trained(drawn, tmp_path_factory):
    out = tmp_path_factory.mktemp("bundle")
    succeed(*arguments(drawn, "mitosis", out))
    return out


def test_a_trained_bundle_finds_figures_and_describes_itself(trained, sample):
    result = metaphase.detect_mitoses(sample.pixels, 0.25, model=trained)
    found, false, _ = matches(sample.mitoses, result.points, 30)
    assert (result.model, found >= 4, false <= 2) == ("tiny", True, True)
    assert "For research use only" in (trained / "MODEL_CARD.md").read_text()
    assert list(json.loads((trained / "validation.json").read_text())["sets"]["."]["cases"]) == ["4", "5"]
    assert PIL.Image.open(trained / "normalisation.png").height > 512


@torch.no_grad()
def test_the_scout_is_half_as_large_as_the_detector_and_answers_like_it(trained, sample):
    stages = open_bundle(trained, MitosisDescription).description
    networks = [load_network(trained, stage) for stage in (stages.scout, stages.propose)]
    small, large = (sum(part.numel() for part in network.parameters()) for network in networks)
    assert small < 0.55 * large
    pixels = torch.tensor(sample.pixels[None, :640:2, :896:2])
    assert np.corrcoef([network(pixels)[0].sigmoid().flatten() for network in networks])[0, 1] > 0.9


@torch.no_grad()
def test_pruning_loses_nothing_where_every_channel_has_a_twin(mitosis_detector, sample):
    torch.manual_seed(0)
    stage = mitosis_detector.bundle.description.scout.model_copy(update={"inner_channels": (4, 4, 4)})
    wide = build_network(stage.model_copy(update={"inner_channels": (8, 8, 8)}))
    for name, kernels in wide.named_parameters():
        if "layer" in name and "conv1" in name:
            kernels[1::2] = kernels[::2]
    pixels = torch.tensor(sample.pixels[:512, :512]).view(2, 256, 512, 3)
    for _ in range(40):
        wide(pixels[:, :64])  # batch norms learn their statistics
    expected = wide.eval()(pixels[1:])[0]
    assert (prune(wide, stage, [pixels[:1]])(pixels[1:])[0] - expected).std() < 0.05 * expected.std()


def resume_after(report, drawn, task, folder):
    """Train into `folder/out`, killed once it prints `report` and then run again."""
    (folder / "often.yaml").write_text(f"base: {drawn / task}.yaml\ncheckpoint_seconds: 0")
    command = "train", folder / "often.yaml", *arguments(drawn, task, folder / "out")[2:]
    with subprocess.Popen([COMMAND, *command], stdout=subprocess.PIPE, text=True) as child:
        assert any(report in line for line in child.stdout)
        child.kill()
    assert not (folder / "out/bundle.json").exists()
    assert f"{report.partition(':')[0]}: resuming after step" in succeed(*command)


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["propose", "scout"])
def test_a_killed_run_resumes_to_the_same_weights(stage, trained, drawn, tmp_path):
    resume_after(f"{stage}: step 42 of 60", drawn, "mitosis", tmp_path)  # after the detector's round of mining
    for name in (*(f"{role}.safetensors" for role in ("normalise", "scout", "propose", "verify")), "bundle.json"):
        assert (tmp_path / "out" / name).read_bytes() == (trained / name).read_bytes(), name


@pytest.fixture(scope="module")
def trained_nuclei(drawn, tmp_path_factory):
    out = tmp_path_factory.mktemp("nuclei")
    succeed(*arguments(drawn, "nuclei", out))
    return out


def test_a_trained_nuclei_bundle_finds_nuclei_in_its_stain_only(trained_nuclei, sample, fluorescence):
    found = metaphase.detect_nuclei(sample.pixels, 0.25, model=trained_nuclei)
    _, false, missed = matches(sample.nuclei, found.points, 20)
    assert false + missed < 0.1 * len(sample.nuclei)
    with pytest.raises(metaphase.ImageError, match="has no network"):
        metaphase.detect_nuclei(fluorescence, 0.25, model=trained_nuclei)


def test_of_centre_thresholds_that_tie_on_val_the_lowest_is_not_chosen(trained_nuclei):
    assert json.loads((trained_nuclei / "validation.json").read_text())["he"]["centre_threshold"] > 0.2


def test_a_distilled_unet_has_its_teachers_encoder_and_half_its_decoder(trained_nuclei):
    teacher = torch.load(trained_nuclei / "checkpoints/he.pt")["selected"]
    saved = load_file(trained_nuclei / "he.safetensors")
    encoder = [name for name in saved if "backbone" in name and saved[name].is_floating_point()]
    assert "body.backbone.bn1.running_mean" in encoder
    for name in encoder:
        torch.testing.assert_close(saved[name], teacher[f"network.{name}"].to(saved[name].dtype), msg=name)
    assert (teacher["network.body.logits.weight"].shape[1], saved["body.logits.weight"].shape[1]) == (32, 16)


def test_training_goes_on_from_a_distilled_unet(trained_nuclei, drawn, tmp_path):
    unet = load_recipe(str(drawn / "nuclei.yaml")).he
    unet = unet.model_copy(update={"schedule": Schedule(steps=2, batch=2, learning_rate=0.001)})
    images = load_labelled(load_splits(drawn, [Source(folder=".")], "nuclei").train, "he", unet.stage, unet.labels)
    train_unet(images, [], unet, Run(tmp_path, 0, torch.device("cpu"), start=trained_nuclei))
    before, after = (load_file(out / "he.safetensors")["body.logits.weight"] for out in (trained_nuclei, tmp_path))
    assert 0 < (after - before).abs().max() < 0.01


@pytest.mark.slow
def test_a_run_killed_while_distilling_resumes_to_the_same_weights(trained_nuclei, drawn, tmp_path):
    resume_after("he-distilled: step 30 of 100", drawn, "nuclei", tmp_path)
    assert (tmp_path / "out/he.safetensors").read_bytes() == (trained_nuclei / "he.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("propose: {schedule: {stepz: 1}}", "propose.schedule.stepz"),
        ("propose: {mining_rounds: 1}\npropose: {pretrained: null}", 'duplicate key "propose"'),
        ("propose: {stage: {mpp: 0.4}}", "stride of 8"),
        ("scoring: {search: {scout_channels: [96, 64, 128]}}", "scoring.search.scout_channels"),
        ("verify: {stage: {variant: b0}}", "must grow"),
        ("normalise: {stage: {target: gt450}}", "the train domains are: drawn"),
        ("propose: {pretrained: absent.safetensors}", "cannot get these pretrained weights"),
    ],
)
def test_a_wrong_recipe_is_refused_before_anything_is_written(change, cause, drawn, tmp_path):
    (tmp_path / "wrong.yaml").write_text(f"base: {drawn / 'mitosis.yaml'}\n{change}")
    with pytest.raises(TrainingError, match=cause):
        train(str(tmp_path / "wrong.yaml"), drawn, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_is_not_resumed_on_other_images_of_the_same_names(trained, drawn, tmp_path):
    shutil.copytree(drawn, tmp_path / "data")
    first, second = sorted((tmp_path / "data").glob("*.png"))[:2]
    shutil.copy(second, first)
    with pytest.raises(TrainingError, match="other data"):
        train(str(drawn / "mitosis.yaml"), tmp_path / "data", trained)


def test_another_runs_folder_is_never_overwritten(trained, drawn):
    with pytest.raises(TrainingError, match="another recipe"):
        train(str(drawn / "nuclei.yaml"), drawn, trained)
    with pytest.raises(TrainingError, match="not empty"):
        train(str(drawn / "nuclei.yaml"), drawn, drawn)


def test_no_held_out_case_is_trained_on(data):
    splits = load_splits(data, load_recipe("mitosis").sources, "mitosis")
    assert "H11" in {example.listed.case for example in splits.val}
    assert not {example.listed.case for example in splits.train} & {example.listed.case for example in splits.val}


def test_folding_the_first_convolution_changes_no_output(nuclei_detector, sample, tmp_path, monkeypatch):
    stage, pixels = nuclei_detector.bundle.description.stages[0], np.stack([sample.pixels[:96, :160]] * 2)
    shutil.copy(SHIPPED / "nuclei/he.safetensors", tmp_path)
    monkeypatch.setattr(export, "fold_stem", lambda model: None)
    export.export_int8(tmp_path, stage, list(pixels))
    (plain,) = OnnxEngine().load(tmp_path, stage)(pixels)
    fold_stem(model := onnx.load(tmp_path / "he.onnx"))
    onnx.save(model, tmp_path / "he.onnx")
    assert plain.std() > 0.5
    np.testing.assert_array_equal(OnnxEngine().load(tmp_path, stage)(pixels)[0], plain)


class Worsening(Objective):
    def __init__(self):
        super().__init__()
        self.network = torch.nn.Linear(1, 1, bias=False)

    def loss(self, batch):
        return -self.network.weight.sum()

    def validate(self, network):
        return -network.weight.item()


def test_training_stops_early_and_a_version_1_checkpoint_resumes(tmp_path):
    def steps_done(**settings):
        fit(Worsening(), Schedule(batch=1, learning_rate=0.1, decay="none", **settings), run, "x")
        return torch.load(run.checkpoints / "x.pt")["steps_done"]

    run = Run(tmp_path, 0, torch.device("cpu"))
    assert steps_done(steps=2, validations=1) == 2
    state = torch.load(run.checkpoints / "x.pt")
    released = "format_version", "steps_done", "objective", "average", "selected", "optimiser"
    torch.save({key: state[key] for key in released}, run.checkpoints / "x.pt")
    assert steps_done(steps=50, patience=3) == steps_done(steps=50, patience=3) == 15


def test_the_papers_unet_keeps_full_resolution():
    network = build_network(load_recipe("nuclei-paper").he.stage).eval()
    assert network(torch.zeros(1, 64, 96, 3)).shape == (1, 4, 64, 96)


@torch.no_grad()
def test_b6_grown_from_b0_gives_its_outputs_also_after_export(tmp_path):
    torch.manual_seed(0)
    stage = VerifyStage(mpp=0.25, crop_um=12, variant="b6")
    small, large = settled(build_efficientnet("b0", 2)), build_network(stage).eval()
    grow_efficientnet(small, large.body)
    crops = torch.randint(256, (5, 48, 48, 3), dtype=torch.uint8)
    expected = small((crops.permute(0, 3, 1, 2) - 128.0) / 64)
    assert expected.std(dim=0).min() > 0.01
    torch.testing.assert_close(large(crops), expected, atol=1e-4, rtol=0)

    save_network(large, tmp_path, stage, "int8")
    export_sharing_weights(tmp_path, stage, crops[0].numpy())
    exported = OnnxEngine().load(tmp_path, stage)(crops.numpy())[0]
    np.testing.assert_allclose(exported, load_network(tmp_path, stage)(crops), atol=1e-3)


def test_each_round_of_mining_searches_another_sample_of_a_large_set(trained, drawn, tmp_path, monkeypatch):
    run, stage = Run(tmp_path, 0, torch.device("cpu")), load_recipe("mitosis").propose.stage
    material = Material(load_splits(drawn, [Source(folder=".")], "mitosis").train, None, 0.5, run)
    detector, seen = load_network(trained, stage), []
    detector.register_forward_pre_hook(lambda _, crops: seen.append(crops[0]))
    mining.mine_with_detector(detector, stage, material, run, 1)
    monkeypatch.setattr(mining, "MOST_SEARCHED_MM2", 0.15**2)  # one of the three images
    for step in (1, 2, 1):
        mining.mine_with_detector(detector, stage, material, run, step)
    whole, first, second, again = seen
    assert 0.15 < len(first) / len(whole) < 0.5
    assert (torch.equal(first, second), torch.equal(first, again)) == (False, True)


def test_a_source_that_gives_no_negatives_never_gets_any_however_often_they_are_shared(drawn, tmp_path):
    examples = load_splits(drawn, [Source(folder=".")], "mitosis").train
    examples[0] = replace(examples[0], source=Source(folder="figures only", negatives=0))
    material = Material(examples, None, 0.5, Run(tmp_path, 0, torch.device("cpu")))
    again = material.shared_by_source(material.tissue, "negatives")
    torch.testing.assert_close(again.weight, material.tissue.weight)
    assert set(again.draw(200).image.tolist()) == {1, 2}


def test_labels_follow_pixels_through_any_view(drawn, tmp_path):
    torch.manual_seed(0)
    material = Material(
        load_splits(drawn, [Source(folder=".")], "mitosis").train, None, 0.5, Run(tmp_path, 0, torch.device("cpu"))
    )
    sites, place = material.figures.draw(64), torch.rand(64, 2) * 16 - 8
    views = random_views(material.atlas, sites.image, sites.xy_um / 0.5, place, scale=0.3)
    offsets = material.offsets_to_figures(views, 64, 8)[:, :, 4, 4]  # this anchor is 4 px past the centre
    torch.testing.assert_close(offsets + 4, place, atol=0.01, rtol=0)
    column, row = (place + 32).long().T
    assert material.atlas.cut(views, 64)[torch.arange(64), 0, row, column].median() < 0.3  # dark chromosomes


def test_a_cell_does_not_show_whether_it_came_from_a_patch(sample, tmp_path):
    (x, y), cells = sample.mitoses[0].astype(int), []
    for name, reach in ("patch", 64), ("field", 160):
        (folder := tmp_path / name).mkdir()
        PIL.Image.fromarray(sample.pixels[y - reach : y + reach, x - reach : x + reach]).save(folder / "a.png")
        (folder / "images.csv").write_text("file,case,split,mpp\na.png,a,train,0.25\n")
        (folder / "points.csv").write_text(f"file,x,y,label\na.png,{reach},{reach},mitosis\n")
        examples = load_splits(folder, [Source(folder=".")], "mitosis").train
        material = Material(examples, None, 0.5, Run(tmp_path, 0, torch.device("cpu")))
        torch.manual_seed(0)
        cells.append(draw_cells(material, material.tissue, 32, 64, torch.zeros(32, 2), Augmentation()).pixels)
    assert (cells[0] - cells[1]).abs().mean() < 0.001


@pytest.mark.parametrize("memory_gb", [0, 1])
def test_an_upright_view_is_the_image_mirrored_at_its_edges(memory_gb, tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (10, 12, 3), np.uint8)
    atlas = Atlas([image[:3], image], 1, Run(tmp_path, 0, torch.device("cpu"), memory_gb=memory_gb))
    crop = atlas.cut(atlas.upright_views(torch.tensor([1]), torch.tensor([[6.0, 5.0]])), 16)[0].permute(1, 2, 0)
    np.testing.assert_allclose(crop * 255, np.pad(image, ((3, 3), (2, 2), (0, 0)), "symmetric"), atol=1e-3)
