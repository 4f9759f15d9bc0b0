"""RetinaNet for objects of one size: ResNet-18 cut after its third stage, and one pyramid level."""

import math

from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.models import resnet18
from torchvision.ops import Conv2dNormActivation

STRIDE_PX = 8
_PRIOR = 0.01


class RetinaNet(nn.Module):
    def __init__(self, channels: int, head_convolutions: int, anchors: int, classes: int) -> None:
        super().__init__()
        self.backbone = resnet18()
        del self.backbone.layer4, self.backbone.fc
        self.fine = Conv2dNormActivation(128, channels, 1, activation_layer=None)
        self.coarse = Conv2dNormActivation(256, channels, 1, activation_layer=None)
        self.head = nn.Sequential(*(Conv2dNormActivation(channels, channels) for _ in range(head_convolutions)))
        self.logits = nn.Conv2d(channels, anchors * classes, 1)
        self.deltas = nn.Conv2d(channels, anchors * 4, 1)
        assert self.logits.bias is not None
        nn.init.constant_(self.logits.bias, math.log(_PRIOR / (1 - _PRIOR)))
        nn.init.normal_(self.logits.weight, std=0.01)
        nn.init.normal_(self.deltas.weight, std=0.01)

    def forward(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (N × anchors·classes × H/8 × W/8) and box deltas (anchors·4). Sides are multiples of 16."""
        net = self.backbone
        fine = net.layer2(net.layer1(net.maxpool(net.relu(net.bn1(net.conv1(planes))))))
        features = self.head(self.fine(fine) + interpolate(self.coarse(net.layer3(fine)), scale_factor=2.0))
        return self.logits(features), self.deltas(features)
