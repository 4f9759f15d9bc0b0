"""The backbone of both RetinaNet and the UNet."""

from collections.abc import Sequence

from torch import Tensor, nn
from torchvision.models import resnet18
from torchvision.models.resnet import conv3x3


class CutResNet18(nn.Module):
    """ResNet-18's stem and first `stages` stages, under torchvision's names so that ImageNet weights load."""

    def __init__(self, stages: int, inner_channels: Sequence[int] = ()) -> None:
        """`inner_channels` narrows each stage's blocks between their two convolutions."""
        super().__init__()
        whole = resnet18()
        self.conv1, self.bn1, self.maxpool = whole.conv1, whole.bn1, whole.maxpool
        self._stages = [f"layer{number}" for number in range(1, stages + 1)]
        for name in self._stages:
            self.add_module(name, whole.get_submodule(name))
        for name, inner in zip(self._stages, inner_channels, strict=False):
            for block in whole.get_submodule(name):
                block.conv1 = conv3x3(block.conv1.in_channels, inner, block.stride)
                block.bn1, block.conv2 = nn.BatchNorm2d(inner), conv3x3(inner, block.conv2.out_channels)
        self.widths = (64, 64, 128, 256, 512)[: stages + 1]

    def forward(self, planes: Tensor) -> list[Tensor]:
        """Features at strides 2, 4, 8 and so on."""
        features = [self.bn1(self.conv1(planes)).relu()]
        current = self.maxpool(features[0])
        for name in self._stages:
            current = self.get_submodule(name)(current)
            features.append(current)
        return features
