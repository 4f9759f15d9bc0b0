"""detectron2's RetinaNet, with its own anchors, matching and losses, on patches around the labelled boxes."""

from typing import Any

import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances
from detectron2.utils.events import EventStorage
from torch import Tensor

from metaphase.bundles.description import ProposeStage
from metaphase.bundles.weights import save_network
from metaphase.networks.build import build_network
from metaphase_training.context import Run
from metaphase_training.data.chance import Chance
from metaphase_training.loop import Objective, fit
from metaphase_training.mitosis.material import Material
from metaphase_training.paper.checkpoints import read_tensors
from metaphase_training.paper.names import detectron2_name, from_detectron2
from metaphase_training.pretrained import fetch
from metaphase_training.schema.common import Schedule
from metaphase_training.schema.paper import Detectron2Recipe


def build_detectron2(stage: ProposeStage, device: torch.device) -> Any:
    cfg = model_zoo.get_config("COCO-Detection/retinanet_R_50_FPN_3x.yaml")
    model, anchors = cfg.MODEL, cfg.MODEL.ANCHOR_GENERATOR
    model.DEVICE, cfg.INPUT.FORMAT = str(device), "RGB"
    model.PIXEL_MEAN, model.PIXEL_STD = (np.broadcast_to(by, 3).tolist() for by in (stage.pixel_mean, stage.pixel_std))
    model.RESNETS.STRIDE_IN_1X1, model.FPN.OUT_CHANNELS = stage.stride_in_1x1, stage.channels
    model.RETINANET.NUM_CLASSES, model.RETINANET.NUM_CONVS = len(stage.classes), stage.head_convolutions
    model.RETINANET.SCORE_THRESH_TEST, model.RETINANET.NMS_THRESH_TEST = stage.min_score, stage.max_overlap
    anchors.SIZES = [[size / stage.mpp for size in level.sizes_um] for level in stage.anchors]
    anchors.ASPECT_RATIOS = [list(level.aspect_ratios) for level in stage.anchors]
    anchors.OFFSET = stage.anchors[0].offset
    return build_model(cfg)


class Detectron2Objective(Objective):
    network: Any

    def __init__(self, material: Material, recipe: Detectron2Recipe, run: Run) -> None:
        super().__init__()
        self.network, self.material, self.recipe, self.run = (
            build_detectron2(recipe.stage, run.device),
            material,
            recipe,
            run,
        )
        self.boxes, self.kinds = material.labelled_boxes()
        self.network.loss_normalizer = 100.0  # as detectron2 starts it

    def get_extra_state(self) -> float:
        return self.network.loss_normalizer

    def set_extra_state(self, state: float) -> None:
        self.network.loss_normalizer = state

    def optimiser(self, schedule: Schedule) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), momentum=0.9, weight_decay=schedule.weight_decay)

    def loss(self, batch: int) -> Tensor:
        with EventStorage(), self.run.mixed_precision():
            loss = torch.stack([*self.network(self._draw_patches(batch)).values()]).sum()
        self.network.loss_normalizer = self.run.mean(
            torch.tensor(self.network.loss_normalizer, device=self.run.device)
        ).item()
        return loss

    def pictures(self) -> Tensor:
        return torch.stack([patch["image"] for patch in self._draw_patches(4)]) / 255

    def _draw_patches(self, count: int) -> list[dict[str, Any]]:
        """Each holds a box, since detectron2 drops images without one, and half are flipped as it flips them."""
        atlas, stage = self.material.atlas, self.recipe.stage
        side, half = stage.pixels(self.recipe.crop_um), self.recipe.box_um / stage.mpp / 2
        sites, chance = self.boxes.draw(count), Chance(count, self.run.device)
        centres = sites.xy_um / stage.mpp + chance.uniform(half - side / 2, side / 2 - half, 2)
        centres = torch.minimum(centres, atlas.sizes[sites.image] - side / 2).clamp(min=side / 2).round()
        crops, patches = atlas.cut(atlas.upright_views(sites.image, centres), side) * 255, []
        for crop, image, centre, flipped in zip(crops, sites.image, centres, chance.happens(0.5), strict=True):
            xy = self.boxes.xy_um[self.boxes.image == image] / stage.mpp - centre
            shown = (xy.abs() < side / 2).all(dim=1)
            xy = xy[shown] * xy.new_tensor([-1 if flipped else 1, 1]) + side / 2
            boxes = Boxes(torch.cat([xy - half, xy + half], dim=1).clamp(0, side))
            truth = Instances((side, side), gt_boxes=boxes, gt_classes=self.kinds[self.boxes.image == image][shown])
            patches.append({"image": crop.flip(2) if flipped else crop, "instances": truth})
        return patches


def train_detectron2(material: Material, recipe: Detectron2Recipe, run: Run) -> None:
    torch.manual_seed(run.seed)
    objective = Detectron2Objective(material, recipe, run)
    if recipe.pretrained:
        objective.network.load_state_dict(_starting_weights(recipe.pretrained), strict=False)
    fit(objective, recipe.schedule, run, recipe.stage.name)
    network = build_network(recipe.stage)
    body = network.get_submodule("body")
    body.load_state_dict(from_detectron2(objective.network.state_dict(), body))
    save_network(network, run.out, recipe.stage, "float32")


def _starting_weights(source: str) -> dict[str, Tensor]:
    """timm's ResNet-50; or a detectron2 RetinaNet without its classes, made to take RGB."""
    state = read_tensors(fetch(source))
    if (stem := "backbone.bottom_up.stem.conv1.weight") not in state:
        return {detectron2_name(f"backbone.body.{name}"): tensor for name, tensor in state.items()}
    return {name: tensor for name, tensor in state.items() if "cls_score" not in name} | {stem: state[stem].flip(1)}
