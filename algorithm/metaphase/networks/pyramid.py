"""detectron2's RetinaNet-R50-FPN from torchvision's parts, so that it runs without detectron2."""

from torch import Tensor, nn
from torchvision.models import resnet50
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from metaphase.bundles.description import ProposeStage

_WIDTHS = {"layer2": 512, "layer3": 1024, "layer4": 2048}


class PyramidRetinaNet(nn.Module):
    def __init__(self, stage: ProposeStage, anchors: int) -> None:
        super().__init__()
        resnet, channels = resnet50(norm_layer=FrozenBatchNorm2d), stage.channels
        for layer in _WIDTHS if stage.stride_in_1x1 else ():
            block = resnet.get_submodule(layer)[0]
            block.conv1.stride, block.conv2.stride = block.conv2.stride, block.conv1.stride
        coarser = LastLevelP6P7(_WIDTHS["layer4"], channels)
        self.backbone = BackboneWithFPN(
            resnet, {name: name for name in _WIDTHS}, [*_WIDTHS.values()], channels, coarser
        )
        self.cls_subnet, self.bbox_subnet = (_tower(channels, stage.head_convolutions) for _ in range(2))
        self.cls_score = nn.Conv2d(channels, anchors * len(stage.classes), 3, padding=1)
        self.bbox_pred = nn.Conv2d(channels, anchors * 4, 3, padding=1)

    def forward(self, planes: Tensor) -> tuple[Tensor, ...]:
        """Logits, then box deltas, for each of five levels. Sides are multiples of 32."""
        outputs = []
        for features in self.backbone(planes).values():
            outputs += [self.cls_score(self.cls_subnet(features)), self.bbox_pred(self.bbox_subnet(features))]
        return tuple(outputs)


def _tower(channels: int, depth: int) -> nn.Module:
    return nn.Sequential(
        *(layer for _ in range(depth) for layer in (nn.Conv2d(channels, channels, 3, 1, 1), nn.ReLU()))
    )
