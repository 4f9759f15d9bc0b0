"""RetinaNet for objects of one size: ResNet-18 cut after its third stage, and one pyramid level."""

import math

from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation

from metaphase.bundles.description import ProposeStage, ScoutStage
from metaphase.networks.resnet import CutResNet18

STRIDE_PX = 8
_PRIOR = 0.01


class RetinaNet(nn.Module):
    def __init__(self, stage: ProposeStage, anchors: int) -> None:
        super().__init__()
        channels = stage.channels
        self.backbone = CutResNet18(
            stages=3, inner_channels=stage.inner_channels if isinstance(stage, ScoutStage) else ()
        )
        self.fine = Conv2dNormActivation(self.backbone.widths[-2], channels, 1, activation_layer=None)
        self.coarse = Conv2dNormActivation(self.backbone.widths[-1], channels, 1, activation_layer=None)
        self.head = nn.Sequential(*(Conv2dNormActivation(channels, channels) for _ in range(stage.head_convolutions)))
        self.logits = nn.Conv2d(channels, anchors * len(stage.classes), 1)
        self.deltas = nn.Conv2d(channels, anchors * 4, 1)
        assert self.logits.bias is not None
        nn.init.constant_(self.logits.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.logits.weight, std=0.01)
        nn.init.normal_(self.deltas.weight, std=0.01)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N × anchors·classes × H/8 × W/8) and box deltas (anchors·4). Sides are multiples of 16."""
        features = self.features(planes)
        return self.logits(features), self.deltas(features)

    def features(self, planes: Tensor) -> Tensor:
        *_, fine, coarse = self.backbone(planes)
        return self.head(self.fine(fine) + interpolate(self.coarse(coarse), scale_factor=2.0))
