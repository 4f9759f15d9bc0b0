"""A UNet on ResNet-18, of any depth, that scores the four Voronoi classes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation

from metaphase.networks.resnet import CutResNet18
from metaphase.nuclei.centres import VoronoiClass


class UNet(nn.Module):
    def __init__(self, encoder_stages: int, decoder_channels: Sequence[int]) -> None:
        super().__init__()
        self.backbone = CutResNet18(encoder_stages)
        deepest, *skipped = *self.backbone.widths[::-1], 0
        self.decoder = nn.ModuleList(map(_DecoderStep, [deepest, *decoder_channels], skipped, decoder_channels))
        self.logits = nn.Conv2d(decoder_channels[-1], len(VoronoiClass), 1)

    def forward(self, planes: Tensor) -> Tensor:
        """Logits, N × 4 × rows × columns. The input's sides are multiples of the coarsest stride."""
        return self.decode(self.backbone(planes))

    def decode(self, encoded: Sequence[Tensor]) -> Tensor:
        *skipped, features = encoded
        for step in self.decoder:
            features = step(features, skipped.pop() if skipped else None)
        return self.logits(features)


class _DecoderStep(nn.Module):
    """Both paths are narrowed before they are joined, since the 3 × 3 convolutions cost the most."""

    def __init__(self, deep_channels: int, skipped_channels: int, channels: int) -> None:
        super().__init__()
        self.deep = Conv2dNormActivation(deep_channels, channels, 1, activation_layer=None)
        if skipped_channels:
            self.skipped = Conv2dNormActivation(skipped_channels, channels, 1, activation_layer=None)
        self.mix = nn.Sequential(Conv2dNormActivation(channels, channels), Conv2dNormActivation(channels, channels))

    def forward(self, deep: Tensor, skipped: Tensor | None) -> Tensor:
        joined = interpolate(self.deep(deep), scale_factor=2.0)
        return self.mix(joined if skipped is None else torch.add(joined, self.skipped(skipped)))
