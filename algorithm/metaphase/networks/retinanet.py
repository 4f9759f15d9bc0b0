"""RetinaNet for objects of one size: ResNet-18 cut after its third stage, and one pyramid level."""

import math

from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.ops import Conv2dNormActivation

from metaphase.networks.resnet import CutResNet18

STRIDE_PX = 8
_PRIOR = 0.01


class RetinaNet(nn.Module):
    def __init__(self, channels: int, head_convolutions: int, anchors: int, classes: int) -> None:
        super().__init__()
        self.backbone = CutResNet18(stages=3)
        self.fine = Conv2dNormActivation(self.backbone.widths[-2], channels, 1, activation_layer=None)
        self.coarse = Conv2dNormActivation(self.backbone.widths[-1], channels, 1, activation_layer=None)
        self.head = nn.Sequential(*(Conv2dNormActivation(channels, channels) for _ in range(head_convolutions)))
        self.logits = nn.Conv2d(channels, anchors * classes, 1)
        self.deltas = nn.Conv2d(channels, anchors * 4, 1)
        assert self.logits.bias is not None
        nn.init.constant_(self.logits.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.logits.weight, std=0.01)
        nn.init.normal_(self.deltas.weight, std=0.01)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N × anchors·classes × H/8 × W/8) and box deltas (anchors·4). Sides are multiples of 16."""
        *_, fine, coarse = self.backbone(planes)
        features = self.head(self.fine(fine) + interpolate(self.coarse(coarse), scale_factor=2.0))
        return self.logits(features), self.deltas(features)
