"""The CycleGAN with convolutional generators, between crops of two sets of images."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from metaphase.bundles.description import GeneratorStage
from metaphase.networks.build import build_network
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.data.crops import TissueCrops
from metaphase_training.schema.common import CycleGanNetworks
from metaphase_training.schema.transfer import EnsembleRecipe
from metaphase_training.translation.critics import patchgan_critic, slim_critic
from metaphase_training.translation.cyclegan import CycleGan, Styled, TranslationBatch

_INVERTED_CORRELATION = -0.5


class CropGenerator(nn.Module):
    """A bundle's generator, on the planes that the CycleGAN passes around."""

    def __init__(self, stage: GeneratorStage, grey: bool) -> None:
        super().__init__()
        self.translator, self.grey = build_network(stage), grey

    def forward(self, images: Tensor, _style: Tensor) -> Tensor:
        painted = self.translator(as_levels(images)).float().permute(0, 3, 1, 2) / 255
        return painted.mean(dim=1, keepdim=True).expand_as(painted) if self.grey else painted


class CropCycleGan(CycleGan):
    network: CropGenerator

    def __init__(
        self, source: TissueCrops, target: TissueCrops, recipe: CycleGanNetworks, run: Run, grey: bool = False
    ) -> None:
        side, no_style = recipe.stage.pixels(recipe.crop_um), torch.empty(0)

        def draw(count: int) -> TranslationBatch:
            wanted = target.draw(count, side)
            return TranslationBatch(Styled(source.draw(count, side), no_style), wanted, Styled(wanted, no_style))

        critic = patchgan_critic if recipe.critic == "patchgan" else slim_critic
        super().__init__(lambda: CropGenerator(recipe.stage, grey), critic, draw)
        self.run, self.betas = run, (0.5, 0.999) if recipe.critic == "patchgan" else self.betas

    def loss(self, batch: int) -> Tensor:
        drawn = self._draw(batch)
        with self.run.mixed_precision():
            return self.batch_loss(drawn)

    @torch.no_grad()
    def inverts_brightness(self) -> bool:
        given, drawn, _ = self.pictures().mean(dim=1).chunk(3)
        return bool(torch.corrcoef(torch.stack([given.flatten(), drawn.flatten()]))[0, 1] < _INVERTED_CORRELATION)


class EnsembleCycleGan(CropCycleGan):
    """Keeps the generator as it was in the last step of each of the last epochs."""

    def __init__(self, source: TissueCrops, target: TissueCrops, recipe: EnsembleRecipe, run: Run, grey: bool) -> None:
        super().__init__(source, target, recipe, run, grey)
        epochs = range(recipe.epochs - recipe.members + 1, recipe.epochs + 1)
        self.members = nn.ModuleDict({str(epoch): deepcopy(self.network).requires_grad_(False) for epoch in epochs})
        self._epoch_ending = {recipe.schedule.steps * epoch // recipe.epochs - 1: str(epoch) for epoch in epochs}

    def before_step(self, step: int) -> None:
        if epoch := self._epoch_ending.get(step):
            self.members[epoch].load_state_dict(self.network.state_dict())
