"""Training one stain's UNet, and selecting it on val."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy, pad

from metaphase.bundles.weights import load_network, save_network
from metaphase.networks.build import build_network
from metaphase.nuclei.centres import VoronoiClass
from metaphase.parallel import parallel_map
from metaphase_training.context import Run
from metaphase_training.data.appearance import (
    add_ghosts,
    as_levels,
    empty_fields,
    fade,
    recompress,
    reilluminate,
    rescan,
    restain,
)
from metaphase_training.data.atlas import Atlas
from metaphase_training.data.chance import Chance, per_image, pick
from metaphase_training.data.geometry import random_views
from metaphase_training.loop import Objective, fit
from metaphase_training.nuclei.distillation import distil_decoder
from metaphase_training.nuclei.faint import without_faint_points
from metaphase_training.nuclei.material import Labelled
from metaphase_training.pretrained import keep_share_of_change, load_resnet
from metaphase_training.schema.nuclei import StainRecipe

_EMPTY_SHARE = 0.04


class UNetObjective(Objective):
    def __init__(self, train: Sequence[Labelled], val: Sequence[Labelled], recipe: StainRecipe, run: Run) -> None:
        super().__init__()
        self.network, self.val, self.recipe, self.run = build_network(recipe.stage), val, recipe, run
        # Labels ride along as four more channels, so that one warp moves pixels and labels alike.
        one_hot = np.eye(len(VoronoiClass), dtype=np.uint8) * 255
        self.atlas = Atlas((np.dstack([image.pixels, one_hot[image.labels]]) for image in train), recipe.stage.mpp, run)
        self._image_weights = torch.tensor(_image_weights(train, recipe.borrowed), device=run.device)
        self._class_weights = torch.tensor(recipe.labels.class_weights, device=run.device)

    def loss(self, batch: int) -> Tensor:
        crops, labels = self.draw_crops(batch)
        with self.run.mixed_precision():
            logits = self.network(as_levels(crops))
        return cross_entropy(logits.float(), labels, weight=self._class_weights)

    def pictures(self) -> Tensor:
        return self.draw_pixels(16)

    def draw_pixels(self, count: int) -> Tensor:
        return self.draw_crops(count)[0]

    def draw_crops(self, count: int) -> tuple[Tensor, Tensor]:
        stage, augmentation = self.recipe.stage, self.recipe.augmentation
        image = pick(self._image_weights, count)
        site = Chance(count, self.run.device).uniform(0, 1, 2) * self.atlas.sizes[image]
        views = random_views(self.atlas, image, site, torch.zeros_like(site), augmentation.scale)
        crops, labels = self.atlas.cut(views, stage.pixels(self.recipe.crop_um)).split([3, len(VoronoiClass)], dim=1)
        if stage.stain == "he":
            crops = recompress(rescan(restain(fade(crops, augmentation.fading), augmentation.colour), stage.mpp))
        else:
            crops = rescan(
                reilluminate(add_ghosts(crops, stage.mpp, augmentation.ghosts), augmentation.colour), stage.mpp
            )
        empty = per_image(crops).happens(_EMPTY_SHARE)
        crops = torch.where(empty, empty_fields(crops, stage.mpp, brightfield=stage.stain == "he"), crops)
        background = torch.eye(len(VoronoiClass), device=crops.device)[VoronoiClass.BACKGROUND, :, None, None]
        labels = avg_pool2d(torch.where(empty, background, labels), stage.output_stride_px)
        return (crops if stage.stain == "he" else crops[:, :1].expand_as(crops)), labels

    @torch.no_grad()
    def validate(self, network: nn.Module) -> float | None:
        """Segmentation accuracy on val, with the classes weighted as in training."""
        stage, right, total = self.recipe.stage, 0.0, 0.0
        stride = stage.output_stride_px
        for image in self.val:
            labels = torch.tensor(
                image.labels[stride // 2 :: stride, stride // 2 :: stride], device=self.run.device
            ).long()
            pixels = torch.tensor(image.pixels, device=self.run.device)
            below, beside = (-length % stage.coarsest_stride_px for length in image.labels.shape)
            logits = network(pad(pixels, (0, 0, 0, beside, 0, below))[None])[0, :, : len(labels), : labels.shape[1]]
            right += (self._class_weights[labels] * (logits.argmax(dim=0) == labels)).sum().item()
            total += self._class_weights[labels].sum().item()
        return right / total if self.val else None


def _image_weights(images: Sequence[Labelled], borrowed_share: float) -> np.ndarray:
    """By area, but a domain weighs only the square root of its area."""
    areas = np.array([image.labels.size for image in images])
    _, domain = np.unique([image.domain for image in images], return_inverse=True)
    borrowed = np.array([image.borrowed for image in images], int)
    weights = areas / np.sqrt(np.bincount(domain, areas))[domain]
    if borrowed.all() or not borrowed.any():
        return weights
    return weights / np.bincount(borrowed, weights)[borrowed] * np.where(borrowed, borrowed_share, 1 - borrowed_share)


def train_unet(train: Sequence[Labelled], val: Sequence[Labelled], recipe: StainRecipe, run: Run) -> None:
    torch.manual_seed(run.seed)
    if recipe.stage.stain == "fluorescence":
        train = parallel_map(lambda image: without_faint_points(image, recipe.labels), train, "Making labels")
    widening = 1 if run.start else recipe.teacher_width  # starting weights have the stage's own width
    widths = tuple(channels * widening for channels in recipe.stage.decoder_channels)
    first = recipe.model_copy(update={"stage": recipe.stage.model_copy(update={"decoder_channels": widths})})
    objective = UNetObjective(train, val, first, run)
    if run.start:
        objective.network.load_state_dict(load_network(run.start, recipe.stage).state_dict())
    elif recipe.pretrained:
        load_resnet(objective.network.get_submodule("body.backbone"), recipe.pretrained)
    fit(objective, recipe.schedule, run, recipe.stage.name)
    if run.start:
        keep_share_of_change(objective.network, load_network(run.start, recipe.stage), run.kept_change)
    network = objective.network
    if widening > 1:
        network = distil_decoder(network, objective.draw_pixels, recipe, run)
    save_network(network, run.out, recipe.stage, "float16")
