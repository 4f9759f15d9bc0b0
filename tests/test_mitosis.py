import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

import metaphase
from metaphase.annotations.dataset import read_image_list
from metaphase.bundles.bundle import SHIPPED
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import cuda_is_usable
from metaphase.bundles.torch_engine import TorchEngine
from metaphase.images.image import Image, Raster
from metaphase.result import positions
from support import RecordingEngine, joint_score, matches, succeed

FRAME_MPP = 0.2273


@pytest.fixture(scope="module")
def on_frames(frame_paths, mitosis_detector):
    return [mitosis_detector.detect(path, FRAME_MPP) for path in frame_paths]


def test_the_drawn_figures_are_found(sample, sample_file):
    result = metaphase.detect_mitoses(sample_file)
    assert matches(sample.mitoses, result.points, 10) == (5, 0, 0)
    assert len(result) == len(result.scores) == result.summary["count"] == 5
    assert result.table.dtype.names[:3] == ("x_px", "y_px", "score")


@pytest.mark.parametrize(("mpp_x", "mpp_y"), [(0.12, 0.12), (0.33, 0.33), (0.5, 0.5), (0.2, 0.4)])
def test_positions_are_in_the_files_own_pixels(mpp_x, mpp_y, sample, mitosis_detector):
    scale = 0.25 / np.array([mpp_x, mpp_y])
    pixels = cv2.resize(sample.pixels, None, fx=scale[0], fy=scale[1], interpolation=cv2.INTER_AREA)
    result = mitosis_detector.detect(Image("scaled", Raster(pixels), (mpp_x, mpp_y)))
    assert matches(sample.mitoses, result.points / scale, 10) == (5, 0, 0)


@pytest.mark.parametrize("tile_px", [16, 48, 112])
def test_a_figure_on_a_seam_counts_once(tile_px, sample):
    engine = OnnxEngine()
    engine.tile_px = tile_px
    result = metaphase.MitosisDetector(device=engine).detect(sample.pixels, 0.25)
    assert matches(sample.mitoses, result.points, 10) == (5, 0, 0)


def test_a_figure_in_the_corner_of_a_tiny_image_counts_once(sample, mitosis_detector):
    corners = [sample.pixels[y - 26 : y + 60, x - 26 : x + 45] for x, y in sample.mitoses.astype(int)]
    results = [mitosis_detector.detect(corner, 0.25) for corner in corners]
    assert [matches([(26, 26)], positions(result.candidates), 20) for result in results] == [(1, 0, 0)] * 5
    assert sum(map(len, results)) >= 4


@pytest.mark.slow
@pytest.mark.parametrize("shift", [(7, 13), (1, 0), (100, 33)])
def test_a_shifted_image_keeps_its_detections(shift, frames, on_frames, mitosis_detector):
    kept = 0
    for frame, before in zip(frames, on_frames, strict=True):
        moved = np.pad(frame, ((shift[1], 0), (shift[0], 0), (0, 0)), "symmetric")
        kept += matches(before.points, mitosis_detector.detect(moved, FRAME_MPP).points - shift, 30)[0]
    assert kept >= 0.85 * sum(map(len, on_frames)) > 15


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_torch_agrees_with_the_tuned_path(device, frames, on_frames):
    if device == "cuda" and not cuda_is_usable():
        pytest.skip("no GPU")
    engine = TorchEngine(device)
    engine.tile_px = OnnxEngine.tile_px  # a seam can lift a borderline candidate past the search's cut-off
    reference = metaphase.MitosisDetector(device=engine)
    differences = []
    for frame, tuned in zip(frames[::6], on_frames[::6], strict=True):
        candidates = reference.detect(frame, FRAME_MPP).candidates
        for x, y, score in zip(tuned.table["x_px"], tuned.table["y_px"], joint_score(tuned.table), strict=True):
            distance = np.hypot(candidates["x_px"] - x, candidates["y_px"] - y)
            assert distance.min() < 15
            differences.append(abs(joint_score(candidates)[distance.argmin()] - score))
    assert np.mean(differences) < 0.035


@pytest.mark.slow
def test_a_rejected_cell_stays_rejected_as_the_centre_of_a_small_patch(frames, on_frames, mitosis_detector):
    accepted = []
    for frame, result in zip(frames, on_frames, strict=True):
        for x, y, *_ in result.candidates[result.candidates["score"] < result.threshold / 2].tolist():
            patch = cv2.getRectSubPix(frame, (140, 140), (x, y))
            accepted.append(matches([(70, 70)], mitosis_detector.detect(patch, FRAME_MPP).points, 30)[0])
    assert len(accepted) > 30
    assert np.mean(accepted) < 0.2


def test_the_second_look_brings_points_nearer_to_their_labels(data, mitosis_detector):
    bundle = mitosis_detector.bundle
    once = bundle.description.propose.model_copy(update={"second_look_um": 0})
    hasty = metaphase.MitosisDetector(
        replace(bundle, description=bundle.description.model_copy(update={"propose": once})), "cpu", report=False
    )
    errors = []
    for image in read_image_list(data / "mitosis/patches/images.csv", "val")[::8]:
        found = (detector.detect(image.path, image.mpp).points for detector in (mitosis_detector, hasty))
        errors.append([np.linalg.norm(points - 64, axis=1).min(initial=64) for points in found])
    with_it, without_it = np.mean([pair for pair in errors if max(pair) < 30], axis=0)
    assert with_it < 0.95 * without_it


def test_views_left_unverified_change_no_detection(frames, on_frames, mitosis_detector):
    bundle, engine = mitosis_detector.bundle, RecordingEngine("verify")
    everything = bundle.description.model_copy(update={"threshold": 0})
    thorough = metaphase.MitosisDetector(replace(bundle, description=everything), "cpu", report=False)
    sparing = metaphase.MitosisDetector(device=engine, report=False)
    candidates = 0
    for frame, result in zip(frames[::6], on_frames[::6], strict=True):
        found = thorough.detect(frame, FRAME_MPP).candidates
        np.testing.assert_allclose(found[found["score"] >= result.threshold].tolist(), result.table.tolist(), atol=2e-4)
        candidates += len(sparing.detect(frame, FRAME_MPP).candidates)
    assert 30 < candidates <= len(engine.images) < 1.2 * candidates


def earlier_bundle(folder, version, *later_keys):
    bundle = shutil.copytree(
        SHIPPED / "mitosis", folder / f"version-{version}", ignore=shutil.ignore_patterns("scout.*")
    )
    stored = json.loads((bundle / "bundle.json").read_text()) | {"format_version": version}
    del stored["scoring"]["search"]["scout_channels"]
    for key in later_keys:
        del stored["scoring"][key]
    (bundle / "bundle.json").write_text(json.dumps(stored))
    return bundle


def test_small_cells_are_enlarged_and_large_ones_seen_as_in_version_4(data, tmp_path):
    bundles = earlier_bundle(tmp_path, 5), earlier_bundle(tmp_path, 4, "fine_grain")
    detectors = [metaphase.MitosisDetector(bundle, "cpu") for bundle in bundles]
    patches = read_image_list(data / "mitosis/patches/images.csv", "val")
    small = [image for image in patches if "lymphoma" in image.domain]
    now, before = (sum(detector.detect(image.path, image.mpp).count for image in small) for detector in detectors)
    assert now >= before + 4

    large = read_image_list(data / "mitosis/brecahad/images.csv", "val")[0]
    now, before = (detector.detect(large.path, large.mpp).table.tolist() for detector in detectors)
    assert now == before != []


def test_one_search_finds_what_a_version_3_bundle_finds_with_two(frames, on_frames, tmp_path):
    old = earlier_bundle(tmp_path, 3, "search", "fine_grain")
    twice = metaphase.MitosisDetector(old, "cpu", report=False)
    pairs = zip(frames[::2], on_frames[::2], strict=True)
    counts = [matches(twice.detect(frame, FRAME_MPP).points, once.points, 30) for frame, once in pairs]
    kept, added, lost = np.sum(counts, axis=0)
    assert added + lost <= 0.2 * kept > 2

    def pixels_seen(bundle):
        metaphase.MitosisDetector(bundle, engine := RecordingEngine("propose")).detect(frames[0], FRAME_MPP)
        return sum(image.size for image in engine.images)

    unscouted = pixels_seen(earlier_bundle(tmp_path, 5))
    assert unscouted < 0.7 * pixels_seen(old)
    assert pixels_seen("mitosis") < 0.6 * unscouted


def test_stroma_gives_almost_nothing(data, mitosis_detector):
    for path in (data / "unlabelled/regions/images").iterdir():
        result = mitosis_detector.detect(path, 0.25)
        assert result.count <= 2
        assert 0.4 < result.tissue_area_mm2 < 0.8


def accuracy_on_val(folder, out):
    return json.loads(succeed("evaluate", out, folder, "--split", "val", "--json"))


def test_accuracy_on_val_frames(data, frame_paths, on_frames, tmp_path):
    for path, result in zip(frame_paths, on_frames, strict=True):
        result.save(tmp_path / path.stem)
    assert accuracy_on_val(data / "mitosis/mitos14-frames", tmp_path)["pooled"]["f1"] >= 0.65


def test_val_patches_are_found_and_their_atypical_figures_told_from_typical_ones(data, tmp_path):
    succeed("mitosis", data / "mitosis/patches/images.csv", "--split", "val", "--out", tmp_path)
    figures = accuracy_on_val(data / "mitosis/patches", tmp_path)
    assert figures["pooled"]["recall"] >= 0.85
    assert min(domain["recall"] for domain in figures["domains"].values()) >= 0.8
    verdicts = {"true": [], "false": []}
    for image in read_image_list(data / "mitosis/patches/images.csv", "val"):
        table = np.genfromtxt(tmp_path / image.path.stem / "detections.csv", delimiter=",", names=True, ndmin=1)
        central = table[np.linalg.norm(positions(table) - 64, axis=1) < 30]
        verdicts[image.row.text("atypical").lower()].extend(central["atypical"][:1] >= 0.5)
    assert np.mean(verdicts["true"]) + 1 - np.mean(verdicts["false"]) >= 2 * 0.78
