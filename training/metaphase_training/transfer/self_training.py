"""The target stain's images, labelled by a UNet that has seen only synthetic ones.

A UNet that learns from them, under the usual augmentation, meets real tissue in all its variety.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.special import softmax

from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.bundles.runners import Runner
from metaphase.images.tissue import Tissue
from metaphase.nuclei.search import search
from metaphase.progress import track
from metaphase_training.context import Run
from metaphase_training.errors import TrainingError
from metaphase_training.nuclei.material import MODEL_LABELLED, Labelled, LabelledSplits
from metaphase_training.nuclei.pipeline import make_unet
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.schema.nuclei import StainRecipe

_VAL_EVERY = 8
_LEAST_PER_MM2 = 100
# Synthetic val is too easy to choose these: nearly any pair is right on it.
_THRESHOLDS = {"edge_threshold": 0.25, "centre_threshold": 0.45}
_ZOOMS = (1, 1, 0.75, 0.75)  # one for each quarter turn


def model_labelled(targets: Sequence[Tissue], lessons: LabelledSplits, recipe: StainRecipe, run: Run) -> LabelledSplits:
    """`targets`, labelled by a UNet that learns from `lessons`."""
    make_unet(lessons.train, lessons.val, recipe, run)
    stage = recipe.stage.model_copy(update=_THRESHOLDS)
    teacher, images = _averaged(OnnxEngine().load(run.out, stage), stage.coarsest_stride_px), []
    for tissue in track(targets, "Labelling", len(targets)):
        centres_um = search(tissue, teacher, stage, OnnxEngine.tile_px)[0] * stage.mpp
        labels = voronoi_labels(centres_um, tissue.image.size, stage.mpp, recipe.labels)
        images.append(Labelled(tissue, labels, centres_um, MODEL_LABELLED))
    if sum(len(image.centres_um) for image in images) < _LEAST_PER_MM2 * sum(tissue.area_mm2 for tissue in targets):
        raise TrainingError(f"{run.out}: this UNet finds almost no nuclei in the target stain; train it for longer")
    return LabelledSplits([image for index, image in enumerate(images) if index % _VAL_EVERY], images[::_VAL_EVERY])


def _averaged(unet: Runner, multiple_px: int) -> Runner:
    """The mean over turned and shrunk views, which errs less in stroma and splits fewer large nuclei."""

    def run(*inputs: np.ndarray) -> list[np.ndarray]:
        pixels, views = inputs[0][0], []
        for turn, zoom in enumerate(_ZOOMS):
            size = np.ceil(np.multiply(pixels.shape[1::-1], zoom / multiple_px)).astype(int) * multiple_px
            shown = np.rot90(cv2.resize(pixels, size.tolist(), interpolation=cv2.INTER_AREA), turn)
            logits = unet(np.ascontiguousarray(shown[None]))[0][0].transpose(1, 2, 0)
            views.append(np.ascontiguousarray(np.rot90(softmax(logits, axis=-1), -turn)))
        mean = np.mean([cv2.resize(view, views[0].shape[1::-1]) for view in views], axis=0)
        return [np.log(mean + 1e-9).transpose(2, 0, 1)[None]]

    return run
