"""The schema of `bundle.json`. Every length is in µm."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

FORMAT_VERSION = 1

Probability = Annotated[float, Field(ge=0, le=1)]
EfficientNetVariant = Literal["b0", "b1", "b2", "b3", "b4", "b5", "b6", "b7"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Stage(Settings):
    """One network. Its files are `<name>.safetensors` and `<name>.onnx`."""

    name: ClassVar[str]


class PixelStage(Stage):
    """A network that takes 8-bit RGB, N × height × width × 3, and standardises it itself."""

    mpp: PositiveFloat
    pixel_mean: float = 128.0
    pixel_std: PositiveFloat = 64.0

    def pixels(self, length_um: float) -> int:
        return round(length_um / self.mpp)


class NormaliseStage(Stage):
    name = "normalise"
    network: Literal["pointwise"] = "pointwise"
    target: str
    width: PositiveInt = 32


class AnchorLevel(Settings):
    """Square anchors, centred in the cells of one pyramid level."""

    stride_um: PositiveFloat
    sizes_um: tuple[PositiveFloat, ...] = Field(min_length=1)


class ProposeStage(PixelStage):
    name = "propose"
    network: Literal["retinanet-resnet18"] = "retinanet-resnet18"
    channels: PositiveInt = 64
    head_convolutions: PositiveInt = 2
    classes: tuple[str, ...] = Field(("mitosis",), min_length=1)
    anchors: tuple[AnchorLevel, ...] = Field(min_length=1)
    min_distance_um: PositiveFloat = 10.0
    min_score: Probability = 0.05


class VerifyStage(PixelStage):
    name = "verify"
    network: Literal["efficientnet"] = "efficientnet"
    variant: EfficientNetVariant = "b6"
    crop_um: PositiveFloat
    outputs: tuple[Literal["mitosis"], Literal["atypical"]] = ("mitosis", "atypical")


class MitosisDescription(Settings):
    format_version: int = FORMAT_VERSION
    task: Literal["mitosis"] = "mitosis"
    name: str
    normalise: NormaliseStage | None
    propose: ProposeStage
    verify: VerifyStage
    threshold: Probability
