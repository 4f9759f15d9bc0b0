import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from metaphase.bundles.description import AnchorLevel, ProposeStage
from metaphase.images.image import Image, Raster
from metaphase.images.resample import Resampled
from metaphase.images.tiles import tile_grid
from metaphase.mitosis.anchors import decode_anchors
from metaphase.neighbours import suppress_neighbours

sides, seeds, pixel_sizes = st.integers(1, 300), st.integers(0, 999), st.floats(0.1, 1.0)


@given(sides, sides, st.sampled_from([16, 48, 100]), st.sampled_from([1, 16]))
def test_cores_cover_each_pixel_once_on_the_networks_grid(width, height, longest, multiple):
    cover = np.zeros((height, width), int)
    for tile in tile_grid(width, height, longest, multiple=multiple):
        cover[tile.top : tile.bottom, tile.left : tile.right] += 1
        assert max(tile.size) <= longest
        assert not np.any(np.array(tile.core) % multiple)
    assert (cover == 1).all()


@given(sides, sides, pixel_sizes, pixel_sizes, seeds)
def test_a_resampled_pixel_does_not_depend_on_the_region_read(width, height, mpp_x, mpp_y, seed):
    random = np.random.default_rng(seed)
    view = Resampled(Image("a", Raster(random.integers(0, 256, (height, width, 3), np.uint8)), (mpp_x, mpp_y)), 0.5)
    surrounded = view.read(-20, -20, view.size[0] + 60, view.size[1] + 60).astype(int)
    left, top = random.integers(0, view.size)
    part = view.read(left - 20, top - 20, 40, 40)
    assert np.abs(part - surrounded[top : top + 40, left : left + 40]).max() <= 8  # OpenCV rounds positions


@given(pixel_sizes, pixel_sizes, st.floats(100, 200), st.floats(100, 200))
def test_resampling_does_not_move_a_spot(mpp_x, mpp_y, x, y):
    centres = np.arange(300) + 0.5
    spot = 255 * np.exp(-(((centres - x) * mpp_x) ** 2 + ((centres[:, None] - y) * mpp_y) ** 2) / 8)
    view = Resampled(Image("a", Raster.from_array(spot.round().astype(np.uint8)), (mpp_x, mpp_y)), 0.5)
    crop = view.read_around(np.array([x, y]), 32)[..., 0]
    for axis in (0, 1):
        assert abs(np.average(np.arange(32) + 0.5, weights=crop.sum(axis=axis)) - 16) < 0.05


@given(seeds, st.integers(0, 80))
def test_kept_points_are_apart_and_each_dropped_one_has_a_better_neighbour(seed, count):
    random = np.random.default_rng(seed)
    xy, score = random.uniform(-50, 50, (count, 2)), random.random(count)
    kept = suppress_neighbours(xy, score, 10)
    beaten = ((cdist(xy, xy[kept]) <= 10) & (score[kept] > score[:, None])).any(axis=1)
    assert sorted(kept) == np.flatnonzero(~beaten).tolist()


def test_anchors_decode_on_any_level_size_and_class():
    levels = AnchorLevel(stride_um=4, sizes_um=(8, 16)), AnchorLevel(stride_um=8, sizes_um=(32, 64))
    stage = ProposeStage(mpp=0.5, anchors=levels, classes=("mitosis", "lookalike"))
    outputs = [np.full((1, 4, 6, 6), -9.0), np.zeros((1, 8, 6, 6)), np.full((1, 4, 3, 3), -9.0), np.zeros((1, 8, 3, 3))]
    outputs[2][0, 3, 1, 2] = 0  # level 2, anchor 2, class 2, row 1, column 2
    outputs[3][0, 4:6, 1, 2] = 0.25, -0.125
    hits = decode_anchors(outputs, stage, 0.1)
    assert (hits.xy.tolist(), hits.score.tolist()) == ([[40 + 32, 24 - 16]], [0.5])
