"""Which colours set an image's colour table."""

import cv2
import numpy as np
import PIL.Image
import pytest
import torch

from metaphase.annotations.sets import open_set
from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.images.image import Image, Level, Raster
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import colour_statistics, fit_recolouring
from metaphase_training.context import Run
from metaphase_training.data.sets import load_splits
from metaphase_training.mitosis.material import Material
from metaphase_training.schema.common import Source
from metaphase_training.translation.assessment import scanner_distance


@pytest.fixture(scope="module")
def generator(mitosis_detector):
    return OnnxEngine().load(mitosis_detector.bundle.folder, mitosis_detector.bundle.description.normalise)


def test_normalisation_halves_the_distance_between_scanners(data, generator):
    distance = scanner_distance(
        load_splits(data, [Source(folder="unlabelled/scanner-pairs")], "mitosis").val, generator
    )
    assert distance["pairs"] == 20
    assert distance["after"] <= distance["before"] / 2


def test_a_figure_is_as_dark_in_a_small_crop_as_in_its_frame(data, generator):
    def table_for(pixels, mpp):
        return fit_recolouring(generator, find_tissue(Image("field", Raster.from_array(pixels), (mpp, mpp))).colours)

    frames, paler = open_set(data / "mitosis/mitos14-frames"), []
    for listed in (listed for listed in frames.images if listed.split == "val"):
        frame = np.asarray(PIL.Image.open(listed.path))
        for centre in frames.labels[listed.path].of("mitosis").tolist():
            crop = cv2.getRectSubPix(frame, (140, 140), centre)
            alone, in_frame = (table_for(field, listed.mpp)(crop[58:82, 58:82]) for field in (crop, frame))
            paler.append(np.percentile(alone.mean(axis=2), 20) - np.percentile(in_frame.mean(axis=2), 20))
    assert abs(np.mean(paler)) < 6


@pytest.mark.parametrize("glass_px", [0, 2000])
def test_a_slide_gets_the_colour_statistics_of_the_flat_image(glass_px, frames):
    mosaic = np.vstack([np.hstack([frame[:1480, :1660] for frame in frames[row:16:4]]) for row in range(4)])
    padded = np.pad(mosaic, ((glass_px, 0), (glass_px, 0), (0, 0)), constant_values=244)
    small = Level(Raster(cv2.resize(padded, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)), (4, 4))
    flat, slide = (
        255 * colour_statistics(find_tissue(Image("region", raster, (0.25, 0.25))).colours)
        for raster in (Raster(mosaic), Raster(padded, levels=(small,)))
    )
    assert np.abs(flat - slide).mean() < 0.7


@pytest.mark.parametrize(("case", "pooled"), [("one-slide", True), ("unknown", False)])
def test_the_patches_of_a_case_keep_their_differences_in_darkness(case, pooled, generator, sample, tmp_path):
    (x, y), folder = sample.mitoses[0], tmp_path / "patches"
    patch = cv2.getRectSubPix(sample.pixels, (128, 128), (float(x), float(y)))
    folder.mkdir()
    PIL.Image.fromarray(patch).save(folder / "pale.png")
    PIL.Image.fromarray((255 * (patch / 255) ** 1.5).astype(np.uint8)).save(folder / "dark.png")
    rows = "".join(f"{name}.png,{case},train,0.25\n" for name in ("pale", "dark"))
    (folder / "images.csv").write_text(f"file,case,split,mpp\n{rows}")
    (folder / "points.csv").write_text("file,x,y,label\npale.png,64,64,mitosis\ndark.png,64,64,mitosis\n")
    examples = load_splits(tmp_path, [Source(folder="patches", centred=True, unlabelled_cases="unknown")], "mitosis")
    atlas = Material(examples.train, generator, 0.5, Run(tmp_path, 0, torch.device("cpu"))).atlas
    first, second = 255 * atlas.cut(atlas.upright_views(torch.arange(2), atlas.sizes / 2), 64).mean(dim=(1, 2, 3))
    assert (abs(first - second) > 12) == pooled
