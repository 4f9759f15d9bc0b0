import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from efficientnet_pytorch import EfficientNet

import metaphase
from metaphase.bundles.bundle import open_bundle
from metaphase.bundles.description import MitosisDescription
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.images.reader import open_image
from metaphase.images.repainted import repainted
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.anchors import sigmoid
from metaphase.networks.generators import ResnetGenerator
from metaphase_training.context import Run
from metaphase_training.data.crops import TissueCrops
from metaphase_training.errors import TrainingError
from metaphase_training.paper.importing import import_bundle
from metaphase_training.recipe import load_recipe
from metaphase_training.translation.convolutional import CropCycleGan
from support import settled, succeed


@torch.no_grad()
def test_imported_networks_give_their_own_outputs(sample, tmp_path):
    torch.manual_seed(0)
    generator, classifier = ResnetGenerator(4, 2), settled(EfficientNet.from_name("efficientnet-b1", num_classes=2))
    torch.save(generator.state_dict() | {"model.2.running_mean": torch.zeros(4)}, tmp_path / "G.pth")
    torch.save(
        {"state_dict": {f"module.{k}": v for k, v in classifier.state_dict().items()}, "epoch": 3}, tmp_path / "b1.pth"
    )
    with pytest.raises(TrainingError, match="say which is a mitosis"):
        import_bundle(tmp_path / "out", None, None, None, tmp_path / "b1.pth", None)
    (tmp_path / "settings.yaml").write_text("verifier_class: 0")
    given = (
        "--generator",
        tmp_path / "G.pth",
        "--verifier",
        tmp_path / "b1.pth",
        "--settings",
        tmp_path / "settings.yaml",
    )
    succeed("import", *given, "--out", out := tmp_path / "out")

    stages = open_bundle(out, MitosisDescription).description
    crops = np.random.default_rng(0).integers(0, 256, (5, 50, 50, 3), np.uint8)
    planes = (torch.tensor(crops) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    expected = classifier(planes.permute(0, 3, 1, 2)).softmax(dim=1)[:, :1]
    assert expected.std() > 0.005
    np.testing.assert_allclose(sigmoid(OnnxEngine().load(out, stages.verify)(crops)[0]), expected, atol=1e-3)
    pixels = np.ascontiguousarray(sample.pixels[None, :64, :96])
    drawn = generator(torch.tensor(pixels).permute(0, 3, 1, 2) / 127.5 - 1).permute(0, 2, 3, 1) * 127.5 + 127.5
    np.testing.assert_allclose(OnnxEngine().load(out, stages.normalise)(pixels)[0], drawn, atol=0.1)
    assert "atypical" not in metaphase.detect_mitoses(sample.pixels, 0.25, model=out).table.dtype.names


def test_with_a_generator_alone_all_else_stays_as_shipped(mitosis_detector, tmp_path):
    torch.save(ResnetGenerator(4, 2).state_dict(), tmp_path / "G.pth")
    import_bundle(tmp_path / "out", None, None, tmp_path / "G.pth", None, None)
    imported, shipped = open_bundle(tmp_path / "out", MitosisDescription), mitosis_detector.bundle
    assert {key for key, value in imported.description if value != getattr(shipped.description, key)} == {
        "name",
        "normalise",
    }


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["model.pth", "model.pkl"])
def test_pickled_code_is_never_run(name, tmp_path):
    with (tmp_path / name).open("wb") as file:
        (torch.save if name.endswith("pth") else pickle.dump)({"model": Touches(tmp_path / "ran")}, file)
    with pytest.raises(TrainingError, match=f"{name}.*pickled code"):
        import_bundle(tmp_path / "out", tmp_path / name, None, None, None, None)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("shift", [0, 37])
def test_tiles_with_their_own_statistics_fade_into_each_other(shift):
    ramp = np.broadcast_to(np.linspace(40, 220, 900 - shift).astype(np.uint8)[:, None], (300, 900 - shift, 3))
    view = Resampled(open_image(ramp, 0.25), 0.25)
    np.testing.assert_array_equal(repainted(view, lambda pixels: pixels, 256).read(5, 7, 999, 999), ramp[7:, 5:])
    levelled = repainted(view, lambda pixels: pixels - pixels.mean() + 128, 256).read(0, 0, 999, 999)
    assert np.ptp(levelled) > 30
    assert np.abs(np.diff(levelled.astype(int), axis=1)).max() <= 4


def test_a_generator_that_inverts_brightness_is_noticed(sample, tmp_path):
    run = Run(tmp_path, 0, torch.device("cpu"))
    crops = TissueCrops([find_tissue(open_image(sample.pixels, 0.25))], 0.5, run)
    gan = CropCycleGan(crops, crops, load_recipe("nuclei-transfer").translate, run)
    assert not gan.inverts_brightness()
    gan.network.register_forward_hook(lambda _module, _inputs, images: 1 - images)
    assert gan.inverts_brightness()
