"""Images with nothing to find, for both tasks."""

import cv2
import numpy as np
import pytest

from metaphase import ImageError, PixelSizeError

RANDOM = np.random.default_rng(0)
INKS = {
    "blue": (25, 50, 160),
    "green": (20, 120, 70),
    "black": (18, 18, 22),
    "red": (200, 30, 50),
    "violet": (70, 20, 140),
}


def flat(colour, size=600):
    return np.full((size, size, 3), colour, np.uint8)


def scanned(pixels):
    return np.clip(cv2.GaussianBlur(pixels, (0, 0), 1) + RANDOM.normal(0, 2, pixels.shape), 0, 255).astype(np.uint8)


def inked(colour):
    glass = flat(243, 1000)
    for width in (8, 30, 120):
        cv2.polylines(glass, [RANDOM.integers(0, 1000, (4, 2))], False, colour, width)
    return scanned(glass)


def dusty():
    glass = flat(243, 1000)
    for x, y in RANDOM.integers(0, 1000, (80, 2)).tolist():
        axes = RANDOM.integers(3, 22, 2).tolist()
        cv2.ellipse(
            glass,
            (x, y),
            axes,
            RANDOM.uniform(0, 180),
            0,
            360,
            (RANDOM.integers(20, 90) + RANDOM.integers(0, 12, 3)).tolist(),
            -1,
        )
    return scanned(glass)


EMPTY = {
    "white": flat(255),
    "black": flat(0),
    "pink": flat((220, 140, 190)),
    "glass": scanned(flat(240)),
    "one pixel": flat((90, 40, 120), 1),
    "sliver": scanned(flat((220, 140, 190)))[:2],
    "grey plane": np.full((300, 300), 90, np.uint8),
    "colour noise": RANDOM.integers(0, 256, (600, 600, 3), np.uint8),
    "dust": dusty(),
    **{f"{name} ink": inked(colour) for name, colour in INKS.items()},
}


@pytest.mark.parametrize("name", EMPTY)
@pytest.mark.filterwarnings("error")
def test_nothing_is_found(name, either_detector, tmp_path):
    result = either_detector.detect(EMPTY[name], 0.25)
    assert result.points.shape == (0, 2)
    result.save(tmp_path)
    assert len((tmp_path / "detections.csv").read_text().splitlines()) == 1


def test_added_glass_changes_nothing(sample, either_detector):
    alone = either_detector.detect(sample.pixels, 0.25)
    padded = either_detector.detect(np.pad(sample.pixels, ((512, 900), (512, 0), (0, 0)), constant_values=244), 0.25)
    assert padded.count == alone.count
    assert padded.tissue_area_mm2 == pytest.approx(alone.tissue_area_mm2, rel=0.03)


@pytest.mark.parametrize("ink", ["blue", "green", "black"])
def test_ink_over_tissue_is_not_measured(ink, sample, mitosis_detector):
    pixels = sample.pixels.copy()
    pixels[:, 450:] = 0.15 * pixels[:, 450:] + 0.85 * np.array(INKS[ink])
    result = mitosis_detector.detect(pixels, 0.25)
    assert result.tissue_area_mm2 == pytest.approx(450 * 700 * 0.25**2 / 1e6, rel=0.1)
    assert (result.points[:, 0] < 470).all()


def test_greyscale_tissue_is_refused_and_not_counted_as_empty(sample, either_detector):
    with pytest.raises(ImageError, match="greyscale"):
        either_detector.detect(cv2.cvtColor(sample.pixels, cv2.COLOR_RGB2GRAY) + 40, 0.25)


def test_a_coarse_image_is_refused(sample, either_detector):
    with pytest.raises(PixelSizeError, match="too coarse"):
        either_detector.detect(sample.pixels, 4)
