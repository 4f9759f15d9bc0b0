import json

import cv2
import numpy as np
import pytest
import tifffile
from scipy.spatial.distance import cdist

import metaphase
from metaphase.annotations.dataset import read_image_list
from metaphase.annotations.sets import open_set
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import cuda_is_usable
from metaphase.bundles.torch_engine import TorchEngine
from metaphase.evaluation.metrics import precision_recall_f1
from metaphase.nuclei.centres import Posteriors, find_centres
from support import matches, refusal, succeed, summary

RANDOM = np.random.default_rng(0)


def assert_nearly_all(truth, found, share=0.02):
    _, false, missed = matches(truth, found, 12)
    assert false + missed <= share * len(truth)


def test_each_cell_gives_its_maximum_unless_that_is_weak():
    outside = np.array([[0.1, 0.1, 0.1, 0.6, 0.1, 0.9, 0.1]], np.float32)
    centre = np.array([[0.75, 0.25, 0.625, 0.375, 0.5, 0, 0.25]], np.float32)
    assert find_centres(Posteriors(outside, centre), 0.5, 0.3)[:, 2].tolist() == [0.75, 0.5]
    assert find_centres(Posteriors(outside, centre), 0.7, 0.2)[:, 2].tolist() == [0.75, 0.25]
    assert find_centres(Posteriors(outside, centre), 0.05, 0.2).shape == (0, 3)


@pytest.mark.parametrize("xy", [(6.0, 7.0), (8.3, 5.8), (7.5, 7.5)])
def test_a_centre_is_placed_between_pixels_and_a_lesser_peak_hardly_moves_it(xy):
    grid = np.dstack(np.meshgrid(*[np.arange(16) + 0.5] * 2))
    peak, lesser = (np.exp(-((grid - at) ** 2).sum(axis=-1) / 4) for at in (xy, np.add(xy, (5, 0))))
    found = find_centres(Posteriors(np.zeros((16, 16)), np.maximum(0.9 * peak, 0.3 * lesser)), 0.5, 0.3)
    np.testing.assert_allclose(found[:, :2], [xy], atol=0.1)


def test_he_nuclei_are_found_and_summarised(resting, tmp_path):
    resting.save(tmp_path / "sample.tif")
    succeed("nuclei", tmp_path / "sample.tif", "--out", tmp_path / "out")
    found = summary(tmp_path / "out/sample")
    points = np.loadtxt(tmp_path / "out/sample/detections.csv", delimiter=",", skiprows=1)[:, :2]
    assert_nearly_all(resting.nuclei, points)
    assert found["stain"] == "he"
    assert found["count_per_mm2"] == pytest.approx(len(points) / (900 * 700 * 0.25**2 / 1e6), rel=0.01)
    np.testing.assert_array_equal(metaphase.detect_nuclei(resting.pixels, 0.25).points, points)


@pytest.mark.parametrize("tile_px", [32, 72])
def test_a_nucleus_on_a_seam_counts_once(tile_px, resting):
    engine = OnnxEngine()
    engine.tile_px = tile_px
    tiled = metaphase.NucleiDetector(device=engine).detect(resting.pixels, 0.25)
    assert (cdist(resting.nuclei, tiled.points) <= 20).sum(axis=1).tolist() == [1] * len(resting.nuclei)


FORMS = {
    "16-bit": lambda plane: plane,
    "8-bit": lambda plane: (plane >> 4).astype(np.uint8),
    "dim, with an offset": lambda plane: plane // 20 + 5000,
    "big-endian": lambda plane: plane.astype(">u2"),
    "signed": lambda plane: plane.astype(np.int32) - 2000,
    "float": lambda plane: plane / np.float32(4095),
    "grey RGB": lambda plane: np.dstack([(plane >> 4).astype(np.uint8)] * 3),
    "blue RGB": lambda plane: (plane[..., None] >> 4).astype(np.uint8) * np.uint8([0, 0, 1]),
    "green RGB": lambda plane: plane[..., None] * np.uint16([0, 1, 0]),
    "composite": lambda plane: np.dstack([plane[::-1], plane[:, ::-1], plane]),
}


@pytest.mark.parametrize("form", FORMS)
def test_fluorescence_is_recognised_in_any_form(form, resting, fluorescence, nuclei_detector):
    result = nuclei_detector.detect(FORMS[form](fluorescence), 0.25)
    assert result.summary["stain"] == "fluorescence"
    assert_nearly_all(resting.nuclei, result.points, 0.04)


@pytest.mark.parametrize("place", [(0, 0), (301, 452), (699, 17)])
def test_a_hot_pixel_changes_nothing(place, fluorescence, nuclei_detector):
    hot = fluorescence.copy()
    hot[place] = 65535
    before, after = (nuclei_detector.detect(plane, 0.25) for plane in (fluorescence, hot))
    assert matches(before.points, after.points, 4.1)[1:] == (0, 0)


def test_a_few_nuclei_on_an_empty_field_are_found(resting, fluorescence, nuclei_detector):
    field = RANDOM.normal(100, 15, (3000, 3000)).astype(np.uint16)
    for index, (x, y) in enumerate(resting.nuclei[5:8].astype(int)):
        field[900 * index + 500 :][:48, 700:748] = fluorescence[y - 24 : y + 24, x - 24 : x + 24]
    assert matches([(724, 524), (724, 1424), (724, 2324)], nuclei_detector.detect(field, 0.25).points, 12) == (3, 0, 0)


NOISE = {
    "camera": RANDOM.normal(300, 20, (700, 700)).astype(np.uint16),
    "photons": RANDOM.poisson(0.3, (700, 700)).astype(np.uint8),
    "uniform": RANDOM.integers(0, 256, (700, 700), np.uint8),
    "smoothed": cv2.GaussianBlur(RANDOM.normal(300, 40, (700, 700)), (0, 0), 1).astype(np.uint16),
    "gradient": (np.linspace(100, 900, 700) + RANDOM.normal(0, 5, (700, 700))).astype(np.uint16),
}


@pytest.mark.parametrize("kind", NOISE)
@pytest.mark.parametrize("mpp", [0.25, 0.65])
def test_noise_is_not_stretched_into_nuclei(kind, mpp, nuclei_detector):
    assert nuclei_detector.detect(NOISE[kind], mpp).count == 0


def test_the_nuclear_channel_is_found_by_name_or_asked_for(fluorescence, nuclei_detector, tmp_path):
    planes = np.stack([fluorescence[::-1], fluorescence, fluorescence[:, ::-1]])
    for name, labels in {"named": ["CD8", "Hoechst 33342", "Ki67"], "plain": ["488", "405", "647"]}.items():
        metadata = {"axes": "CYX", "Channel": {"Name": labels}, "PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
        tifffile.imwrite(tmp_path / f"{name}.ome.tif", planes, photometric="minisblack", metadata=metadata)
    expected, plain = nuclei_detector.detect(fluorescence, 0.25).points, tmp_path / "plain.ome.tif"
    np.testing.assert_array_equal(nuclei_detector.detect(tmp_path / "named.ome.tif").points, expected)
    for channel in (1, "405"):
        np.testing.assert_array_equal(metaphase.detect_nuclei(plain, channel=channel, device="cpu").points, expected)
    assert "--channel: 0 (488), 1 (405), 2 (647)" in refusal("nuclei", plain, "--out", tmp_path)
    assert "names no single channel" in refusal("nuclei", plain, "--out", tmp_path, "--channel", "3")


@pytest.mark.parametrize(
    "names",
    [
        ["Nucleolin", "DAPI"],
        ["NeuN (neuronal nuclei)", "Hoechst 33342"],
        ["Nucleocapsid", "Nuclei"],
        ["DNA-PKcs", "Ir191_DNA1"],
        ["DNAJB1", "TO-PRO-3"],
    ],
    ids=str,
)
def test_an_antibody_is_not_taken_for_the_nuclear_stain(names, fluorescence, nuclei_detector, tmp_path):
    metadata = {"axes": "CYX", "Channel": {"Name": names}}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.stack([fluorescence[:200, :200]] * 2), metadata=metadata)
    assert nuclei_detector.detect(tmp_path / "a.ome.tif", 0.25).summary["channel"] == 1


def test_a_given_stain_is_obeyed(sample_file, tmp_path):
    succeed("nuclei", sample_file, "--out", tmp_path, "--stain", "Fluorescence")
    assert summary(tmp_path / "sample")["stain"] == "fluorescence"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_and_the_tuned_path_are_within_a_point_of_f1(device, data, nuclei_detector):
    if device == "cuda" and not cuda_is_usable():
        pytest.skip("no GPU")
    folder = data / "nuclei/brca-m2c"
    truth = open_set(folder).labels

    def f1(detector):
        images = read_image_list(folder / "images.csv", "val")
        counts = [
            matches(truth[image.path].of("nucleus"), detector.detect(image.path, 0.5).points, 10) for image in images
        ]
        return precision_recall_f1(np.sum(counts, axis=0))[2]

    assert f1(nuclei_detector) == pytest.approx(f1(metaphase.NucleiDetector(device=TorchEngine(device))), abs=0.01)


@pytest.mark.parametrize(("name", "floor"), [("brca-m2c", 0.865), ("fluorescence", 0.855)])
def test_accuracy_on_val(name, floor, data, tmp_path):
    folder = data / "nuclei" / name
    succeed("nuclei", folder / "images.csv", "--split", "val", "--out", tmp_path)
    assert json.loads(succeed("evaluate", tmp_path, folder, "--split", "val", "--json"))["pooled"]["f1"] >= floor
