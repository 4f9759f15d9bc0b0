"""The target stain's images, labelled by a UNet that has seen only synthetic ones.

A UNet that learns from them, under the usual augmentation, meets real tissue in all its variety.
"""

from collections.abc import Sequence

from metaphase.bundles.onnx_engine import OnnxEngine
from metaphase.images.tissue import Tissue
from metaphase.nuclei.search import search
from metaphase.progress import track
from metaphase_training.context import Run
from metaphase_training.errors import TrainingError
from metaphase_training.nuclei.material import Labelled, LabelledSplits
from metaphase_training.nuclei.pipeline import make_stage
from metaphase_training.nuclei.voronoi import voronoi_labels
from metaphase_training.schema.nuclei import StainRecipe

_VAL_EVERY = 8
_LEAST_PER_MM2 = 100


def model_labelled(
    targets: Sequence[Tissue], synthetic: LabelledSplits, recipe: StainRecipe, run: Run
) -> LabelledSplits:
    stage, _ = make_stage(synthetic.train, synthetic.val, recipe, run)
    teacher, images = OnnxEngine().load(run.out, stage), []
    for tissue in track(targets, "Labelling", len(targets)):
        centres_um = search(tissue, teacher, stage, OnnxEngine.tile_px)[0] * stage.mpp
        labels = voronoi_labels(centres_um, tissue.image.size, stage.mpp, recipe.labels)
        images.append(Labelled(tissue, labels, centres_um, "model-labelled"))
    if sum(len(image.centres_um) for image in images) < _LEAST_PER_MM2 * sum(tissue.area_mm2 for tissue in targets):
        raise TrainingError(f"{run.out}: this UNet finds almost no nuclei in the target stain; train it for longer")
    return LabelledSplits([image for index, image in enumerate(images) if index % _VAL_EVERY], images[::_VAL_EVERY])
