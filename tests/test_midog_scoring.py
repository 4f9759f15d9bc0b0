import json

import numpy as np
import pytest
import tifffile

from support import refusal, succeed

SPACING_MM = np.array([0.00025, 0.0005])


def write_output(folder, *points):
    folder.mkdir(parents=True, exist_ok=True)
    content = {"type": "Multiple points", "version": {"major": 1, "minor": 0}, "points": points}
    (folder / "mitotic-figures.json").write_text(json.dumps(content))


def point(x_px, y_px, probability, name="mitotic figure"):
    return {"point": [*(SPACING_MM * (x_px, y_px)), 0], "name": name, "probability": probability}


@pytest.fixture
def midog(tmp_path):
    figures = [(1, 100, 1000, 1), (1, 500, 500, 1), (1, 900, 900, 2), (2, 100, 100, 1), (3, 100, 100, 1)]
    content = {
        "images": [
            {"id": n, "file_name": f"{n:03}.tiff", "tumor_type": "lung" if n == 2 else "breast"} for n in (1, 2, 3, 151)
        ],
        "annotations": [
            {"image_id": n, "bbox": [x - 25, y - 25, x + 25, y + 25], "category_id": kind} for n, x, y, kind in figures
        ],
    }
    (tmp_path / "MIDOG.json").write_text(json.dumps(content))
    (tmp_path / "images").mkdir()
    for name in ("001", "002", "151"):
        tifffile.imwrite(
            tmp_path / f"images/{name}.tiff",
            np.zeros((8, 8, 3), np.uint8),
            resolution=10 / SPACING_MM,
            resolutionunit=3,
        )
    write_output(
        tmp_path / "out/001", point(100, 1000, 0.9), point(900, 900, 0.7), point(500, 500, 0.3, "non-mitotic figure")
    )
    write_output(
        tmp_path / "out/002", point(120, 110, 0.8)
    )  # 5 µm off on each axis: a hit, though its box overlaps 0.43
    write_output(tmp_path / "out/151", point(1, 1, 0.9))
    return tmp_path


def evaluate(folder, *options):
    return json.loads(succeed("evaluate", folder / "out", folder / "MIDOG.json", "--json", *options))


def test_2021_counts_every_listed_point(midog):
    pooled = evaluate(midog, "--year", "2021")["pooled"]
    assert pooled["f1"] == pytest.approx(6 / 7)
    assert "ap" not in pooled


def test_2022_counts_named_points_and_ranks_all_by_box_overlap(midog):
    figures = evaluate(midog, "--year", "2022")
    assert figures["pooled"]["f1"] == pytest.approx(4 / 6)
    assert figures["pooled"]["ap"] == pytest.approx((34 + 33 / 2) / 101)
    assert (figures["domains"]["lung"]["f1"], figures["domains"]["lung"]["ap"]) == (1, 0)
    assert (figures["pooled"]["images"], figures["not_run"]) == (2, 1)


def test_2025_adds_froc(midog):
    # Recall is 2/3 up to half a false positive per image, then 1; the curve is sampled at 50 points.
    assert evaluate(midog)["pooled"]["froc"] == pytest.approx(8 - 3.5 * (8 / 49) / 3)
    assert "FROC" in succeed("evaluate", midog / "out", midog / "MIDOG.json")


@pytest.mark.parametrize(
    ("bad", "cause", "fine_in_2022"),
    [
        ({"point": [1, 1, 0]}, "needs a probability", True),
        (point(50000, 1, 1), "outside 0 to 10 mm", True),
        (point(1, 1, 1) | {"size": 3}, "Extra inputs", False),
    ],
)
def test_what_would_abort_the_evaluation_is_refused(bad, cause, fine_in_2022, midog):
    write_output(midog / "out/002", bad)
    assert cause in refusal("evaluate", midog / "out", midog / "MIDOG.json")
    if fine_in_2022:
        assert evaluate(midog, "--year", "2022")["domains"]["lung"]["false_positives"] == 1


def test_a_single_job_is_told_by_its_input_folder(midog):
    (midog / "input").mkdir()
    arguments = "evaluate", midog / "out/002", midog / "MIDOG.json", "--json"
    assert "does not say which image" in refusal(*arguments)
    (midog / "images/002.tiff").rename(midog / "input/002.tiff")
    assert json.loads(succeed(*arguments, "--images", midog / "input"))["pooled"]["f1"] == 1


def test_labels_are_never_converted_with_a_guessed_spacing(midog):
    (midog / "images/002.tiff").unlink()
    assert "has no image 002" in refusal("evaluate", midog / "out", midog / "MIDOG.json")
    assert evaluate(midog, "--mpp", "0.25")["pooled"]["true_positives"] == 0
