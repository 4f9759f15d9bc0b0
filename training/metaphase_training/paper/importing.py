"""`metaphase import`: checkpoints of detectron2, CycleGAN and efficientnet-pytorch become a bundle."""

import logging
import re
from pathlib import Path
from typing import Any, Literal, get_args

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from metaphase.bundles.bundle import open_bundle
from metaphase.bundles.description import (
    AnchorLevel,
    Calibration,
    EfficientNetVariant,
    Levels,
    MitosisDescription,
    Probability,
    ProposeStage,
    RedrawStage,
    Scoring,
    Settings,
    Spread,
    Stage,
    VerifyStage,
)
from metaphase.bundles.weights import save_network
from metaphase.errors import reported_as
from metaphase.networks.build import build_network
from metaphase.networks.efficientnet import build_efficientnet
from metaphase_training.card import finish_bundle, imported_card
from metaphase_training.errors import TrainingError
from metaphase_training.export import copy_stage, export_pixel_network
from metaphase_training.paper.checkpoints import read_tensors
from metaphase_training.paper.names import from_detectron2
from metaphase_training.recipe import merged, read_yaml

log = logging.getLogger(__name__)

# What the model zoo's retinanet_R_50_FPN_3x sets or inherits, of the keys that inference reads.
_ZOO_CONFIG = {
    "INPUT": {"FORMAT": "BGR", "MIN_SIZE_TEST": 800},
    "MODEL": {
        "PIXEL_MEAN": [103.53, 116.28, 123.675],
        "PIXEL_STD": [1, 1, 1],
        "RESNETS": {"STRIDE_IN_1X1": True},
        "RETINANET": {"NUM_CONVS": 4, "BBOX_REG_WEIGHTS": [1, 1, 1, 1]},
        "ANCHOR_GENERATOR": {
            "SIZES": [[32 * 2 ** (level + step / 3) for step in range(3)] for level in range(5)],
            "ASPECT_RATIOS": [[0.5, 1, 2]],
            "OFFSET": 0,
        },
    },
}


class ImportSettings(Settings):
    """What no checkpoint says. The defaults are the paper's."""

    name: str = "imported"
    mpp: PositiveFloat = 0.25  # of the images that the networks were trained on
    generator_patch_px: PositiveInt = 1024
    detector_patch_px: PositiveInt = 512  # before detectron2 resized them
    detector_class: NonNegativeInt | None = None
    min_score: Probability = 0.35
    max_overlap: Probability = 0.1
    crop_px: PositiveInt = 50
    verifier_input_px: PositiveInt | None = None  # if crops were resized
    verifier_class: NonNegativeInt | None = None
    pixel_mean: Levels = (123.675, 116.28, 103.53)
    pixel_std: Spread = (58.395, 57.12, 57.375)
    threshold: Probability | None = None


Imported = tuple[Any, dict[str, Tensor]]  # a stage, and its body's tensors


def import_bundle(
    out: Path,
    detector: Path | None,
    config: Path | None,
    generator: Path | None,
    verifier: Path | None,
    settings: Path | None,
) -> None:
    if not (detector or generator or verifier) or (config and not detector):
        raise TrainingError("give --detector (perhaps with --config), --generator or --verifier")
    if out.exists() and any(out.iterdir()):
        raise TrainingError(f"{out}: is not empty; choose another --out")
    with reported_as(TrainingError, str(settings)):
        chosen = ImportSettings.model_validate(_settings_in(settings))
    with reported_as(TrainingError, f"{config}: not a config that detectron2 dumped"):
        cfg = merged(_ZOO_CONFIG, _settings_in(config))
    readers = [
        (generator, lambda state: _generator(state, chosen)),
        (detector, lambda state: _detector(state, cfg, chosen, alone=not verifier)),
        (verifier, lambda state: _verifier(state, chosen)),
    ]
    networks: dict[Stage, torch.nn.Module] = {}
    for path, read in readers:
        if path:
            with reported_as(TrainingError, str(path)):
                stage, state = read(read_tensors(path))
                networks[stage] = build_network(stage)
                networks[stage].get_submodule("body").load_state_dict(state)

    shipped = open_bundle("mitosis", MitosisDescription)
    own: dict[str, Any] = {stage.role: stage for stage in networks}
    threshold = 0.7 if verifier else 0.5 if detector else shipped.description.threshold
    description = MitosisDescription(
        name=chosen.name,
        normalise=own.get("normalise"),
        propose=own.get("propose", shipped.description.propose),
        verify=own.get("verify", None if detector else shipped.description.verify),
        scoring=Scoring(detector_weight=0) if detector or verifier else shipped.description.scoring,
        calibration=Calibration() if detector or verifier else shipped.description.calibration,
        atypical_calibration=Calibration() if detector or verifier else shipped.description.atypical_calibration,
        threshold=threshold if chosen.threshold is None else chosen.threshold,
    )
    for stage in description.networks:
        if stage in networks:
            save_network(networks[stage], out, stage, "float32")
            export_pixel_network(out, stage)
        else:
            copy_stage(shipped.folder, out, stage)
    finish_bundle(
        out, description, {}, imported_card(chosen.name, {s.role: s in networks for s in description.networks})
    )
    log.info("Finished: %s. Its threshold is untested: check it with `metaphase evaluate`", out)


def _settings_in(path: Path | None) -> dict:
    return (path and read_yaml(path)) or {}


def _generator(state: dict[str, Tensor], settings: ImportSettings) -> Imported:
    """Dropout renumbers a block's second convolution, and old torch stored statistics that instance norms ignore."""
    kept = {
        name.replace("conv_block.6.", "conv_block.5."): t
        for name, t in state.items()
        if name.endswith(("weight", "bias"))
    }
    blocks = sum(name.endswith("conv_block.1.weight") for name in kept)
    if not blocks or "model.2.weight" in kept:
        raise ValueError("it is not a CycleGAN's ResNet generator with instance normalisation")
    width = len(kept["model.1.weight"])
    stage = RedrawStage(
        mpp=settings.mpp, width=width, blocks=blocks, target="imported", tile_px=settings.generator_patch_px
    )
    return stage, kept


def _detector(state: dict[str, Tensor], cfg: dict, settings: ImportSettings, alone: bool) -> Imported:
    model, anchors = cfg["MODEL"], cfg["MODEL"]["ANCHOR_GENERATOR"]
    if "head.cls_score.weight" not in state or set(model["RETINANET"]["BBOX_REG_WEIGHTS"]) != {1}:
        raise ValueError("it is not a detectron2 RetinaNet with the usual box weights")
    input_px = cfg["INPUT"]["MIN_SIZE_TEST"] or settings.detector_patch_px
    mpp, order = settings.mpp * settings.detector_patch_px / input_px, -1 if cfg["INPUT"]["FORMAT"] == "BGR" else 1
    per_cell = len(state["head.bbox_pred.bias"]) // 4
    classes = len(state["head.cls_score.bias"]) // per_cell
    if alone:  # with no verifier to reject them, other classes must not be proposed
        index = _class_index(settings.detector_class, classes, "detector_class")
        state = state | {name: state[name][index::classes] for name in ("head.cls_score.weight", "head.cls_score.bias")}
    levels = [
        AnchorLevel(
            stride_um=8 * 2**level * mpp,
            sizes_um=tuple(size * mpp for size in anchors["SIZES"][level % len(anchors["SIZES"])]),
            aspect_ratios=anchors["ASPECT_RATIOS"][level % len(anchors["ASPECT_RATIOS"])],
            offset=anchors["OFFSET"],
        )
        for level in range(5)
    ]
    stage = ProposeStage(
        network="retinanet-resnet50-fpn",
        mpp=mpp,
        pixel_mean=tuple(model["PIXEL_MEAN"][::order]),
        pixel_std=tuple(model["PIXEL_STD"][::order]),
        channels=state["head.cls_score.weight"].shape[1],
        head_convolutions=model["RETINANET"]["NUM_CONVS"],
        stride_in_1x1=model["RESNETS"]["STRIDE_IN_1X1"],
        classes=("mitosis",) if alone else tuple(map(str, range(classes))),
        anchors=tuple(levels),
        tile_px=input_px,
        max_overlap=settings.max_overlap,
        min_score=settings.min_score,
        second_look_um=0,
    )
    with torch.device("meta"):
        ours = from_detectron2(state, build_network(stage).get_submodule("body"))
    stem = "backbone.body.conv1.weight"
    return stage, ours | {stem: ours[stem][:, [0, 1, 2][::order]]}


def _verifier(state: dict[str, Tensor], settings: ImportSettings) -> Imported:
    prefix = next((name.removesuffix("_conv_stem.weight") for name in state if name.endswith("_conv_stem.weight")), "")
    state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    state = {re.sub(r"^_fc\.\d\.", "_fc.", name): tensor for name, tensor in state.items()}  # after a dropout
    variant = next((variant for variant in get_args(EfficientNetVariant) if _fits(variant, state)), None)
    if variant is None:
        raise ValueError("it is not one of efficientnet-pytorch's B0 to B7, with one linear layer as its head")
    if (classes := len(state["_fc.bias"])) > 2:
        raise ValueError(f"it has {classes} classes, and a verifier has one or two")
    # A softmax over two is the sigmoid of their difference. One output means a figure unless that is class 0.
    index = _class_index(settings.verifier_class, classes, "verifier_class")
    sign = 1 if index or (classes == 1 and settings.verifier_class is None) else -1
    for name in ("_fc.weight", "_fc.bias"):
        state[name] = sign * (state[name].diff(dim=0) if classes == 2 else state[name])
    crop_um = settings.crop_px * settings.mpp
    outputs: tuple[Literal["mitosis"]] = ("mitosis",)
    stage = VerifyStage(
        variant=variant,
        padding="tensorflow",
        mpp=crop_um / (settings.verifier_input_px or settings.crop_px),
        crop_um=crop_um,
        pixel_mean=settings.pixel_mean,
        pixel_std=settings.pixel_std,
        outputs=outputs,
    )
    return stage, state


def _fits(variant: str, state: dict[str, Tensor]) -> bool:
    with torch.device("meta"):
        wanted = build_efficientnet(variant, len(state.get("_fc.bias", [0]))).state_dict()
    return all(name in state and state[name].shape == tensor.shape for name, tensor in wanted.items() if tensor.ndim)


def _class_index(stated: int | None, classes: int, key: str) -> int:
    if (classes > 1 and stated is None) or (stated or 0) >= max(classes, 2):
        raise ValueError(f"it has {classes} classes; say which is a mitosis, from 0, as `{key}` in --settings")
    return (stated or 0) if classes > 1 else 0
