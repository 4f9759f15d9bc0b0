"""From a stage's description to its network."""

from torch import Tensor, nn

from metaphase.bundles.description import NormaliseStage, NucleiStage, PixelStage, ProposeStage, Stage, VerifyStage
from metaphase.networks.efficientnet import build_efficientnet
from metaphase.networks.pointwise import PointwiseGenerator
from metaphase.networks.retinanet import RetinaNet
from metaphase.networks.unet import UNet


class PixelNetwork(nn.Module):
    """Gives `body` standardised planes from RGB levels, N × height × width × 3."""

    def __init__(self, stage: PixelStage, body: nn.Module) -> None:
        super().__init__()
        self.mean, self.std = stage.pixel_mean, stage.pixel_std
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, ...]:
        planes = pixels.permute(0, 3, 1, 2).to(next(self.parameters()).dtype)
        return self.body((planes - self.mean) / self.std)


def build_network(stage: Stage) -> nn.Module:
    match stage:
        case NormaliseStage():
            return PointwiseGenerator(stage.width)
        case ProposeStage():
            anchors = len(stage.anchors[0].sizes_um)
            return PixelNetwork(stage, RetinaNet(stage.channels, stage.head_convolutions, anchors, len(stage.classes)))
        case VerifyStage():
            return PixelNetwork(stage, build_efficientnet(stage.variant, len(stage.outputs)))
        case NucleiStage():
            return PixelNetwork(stage, UNet(stage.encoder_stages, stage.decoder_channels))
    raise TypeError(f"no network for {type(stage).__name__}")
