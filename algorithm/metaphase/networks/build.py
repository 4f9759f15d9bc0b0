"""From a stage's description to its network."""

from torch import Tensor, nn

from metaphase.bundles.description import (
    GeneratorStage,
    MixtureStage,
    NormaliseStage,
    NucleiStage,
    PixelStage,
    ProposeStage,
    Stage,
    VerifyStage,
)
from metaphase.networks.efficientnet import build_efficientnet
from metaphase.networks.generators import ResidualGenerator, ResnetGenerator
from metaphase.networks.mixture import StainMixture
from metaphase.networks.pointwise import PointwiseGenerator
from metaphase.networks.pyramid import PyramidRetinaNet
from metaphase.networks.retinanet import RetinaNet
from metaphase.networks.unet import UNet


class PixelNetwork(nn.Module):
    """Gives `body` standardised planes from RGB levels, N × height × width × 3."""

    def __init__(self, stage: PixelStage, body: nn.Module) -> None:
        super().__init__()
        self.mean, self.std = stage.pixel_mean, stage.pixel_std
        self.body = body

    def forward(self, pixels: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.body(self.standardised(pixels))

    def standardised(self, pixels: Tensor) -> Tensor:
        planes = pixels.permute(0, 3, 1, 2).to(next(self.parameters()).dtype)
        mean, std = (
            planes.new_tensor(by)[:, None, None] if isinstance(by, tuple) else by for by in (self.mean, self.std)
        )
        return (planes - mean) / std


class PixelTranslator(PixelNetwork):
    """Also turns `body`'s planes back into levels."""

    def forward(self, pixels: Tensor) -> Tensor:
        planes: Tensor = super().forward(pixels)  # type: ignore[assignment]
        return planes.permute(0, 2, 3, 1) * planes.new_tensor(self.std) + planes.new_tensor(self.mean)


def build_network(stage: Stage) -> nn.Module:
    match stage:
        case NormaliseStage():
            return PointwiseGenerator(stage.width)
        case MixtureStage():
            return StainMixture(stage.classes, stage.width)
        case GeneratorStage():
            generator = ResnetGenerator if stage.network == "resnet" else ResidualGenerator
            return PixelTranslator(stage, generator(stage.width, stage.blocks))
        case ProposeStage():
            anchors = len(stage.anchors[0].sizes_um) * len(stage.anchors[0].aspect_ratios)
            if stage.network == "retinanet-resnet50-fpn":
                return PixelNetwork(stage, PyramidRetinaNet(stage, anchors))
            return PixelNetwork(stage, RetinaNet(stage, anchors))
        case VerifyStage():
            return PixelNetwork(stage, build_efficientnet(stage.variant, len(stage.outputs), stage.padding))
        case NucleiStage():
            return PixelNetwork(stage, UNet(stage.encoder_stages, stage.decoder_channels))
    raise TypeError(f"no network for {type(stage).__name__}")
