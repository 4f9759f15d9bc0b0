"""Tiny runs of `metaphase train` on drawn images, which never make a shipped model."""

import numpy as np
import PIL.Image
import pytest

from metaphase.nuclei.centres import VoronoiClass
from metaphase_training.data.sets import load_splits
from metaphase_training.nuclei.faint import without_faint_points
from metaphase_training.nuclei.material import load_labelled
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.recipe import load_recipe
from metaphase_training.schema.common import Source
from metaphase_training.schema.nuclei import VoronoiRecipe


def test_points_on_faint_fluorescence_become_background(resting, fluorescence, tmp_path):
    dimmed = fluorescence.copy()
    dimmed[:, :200] = 100 + (dimmed[:, :200].clip(100) - 100) // 5
    PIL.Image.fromarray(dimmed).save(tmp_path / "a.png")
    np.savetxt(tmp_path / "a.csv", resting.nuclei, delimiter=",", header="x,y", comments="")
    unet, examples = load_recipe("nuclei").fluorescence, load_splits(tmp_path, [Source(folder=".")], "nuclei", mpp=0.25)
    (image,) = load_labelled(examples.train, "fluorescence", unet.stage, unet.labels)
    kept = without_faint_points(image, unet.labels)
    assert kept.centres_um[:, 0].min() > 45
    assert np.count_nonzero(kept.centres_um[:, 0] > 55) > 0.95 * np.count_nonzero(resting.nuclei[:, 0] > 220) > 20
    assert image.labels[:, :80].any()
    assert not kept.labels[:, :80].any()


@pytest.mark.parametrize(("max_radius", "at_7_um"), [(None, VoronoiClass.OBJECT), (5, VoronoiClass.BACKGROUND)])
def test_voronoi_labels_by_the_papers_rule_and_with_a_cap(max_radius, at_7_um):
    centres = np.array([(20.5, 20.5), (28.5, 20.5), (20.5, 35.5)])  # the first's farthest neighbour is 15 µm off
    labels = voronoi_labels(centres, (60, 60), 1, VoronoiRecipe(max_radius_um=max_radius, class_weights=(1, 1, 1, 1)))
    along = {
        20: VoronoiClass.CENTRE,
        22: VoronoiClass.OBJECT,
        24: VoronoiClass.EDGE,
        13: at_7_um,
        6: at_7_um,
        4: VoronoiClass.BACKGROUND,
    }
    assert {x: labels[20, x] for x in along} == along


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_voronoi_labels_for_too_few_points_or_points_on_a_line(count):
    centres = np.array([(10.5 + 15 * index, 10.5) for index in range(count)]).reshape(-1, 2)
    labels = voronoi_labels(centres, (60, 20), 1, VoronoiRecipe(max_radius_um=5, class_weights=(1, 1, 1, 1)))
    assert np.count_nonzero(labels == VoronoiClass.CENTRE) == 9 * count
