"""The schema of `bundle.json`. Every length is in µm."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

FORMAT_VERSION = 6

Probability = Annotated[float, Field(ge=0, le=1)]
Levels = float | tuple[float, float, float]  # for all of red, green and blue, or for each
Spread = PositiveFloat | tuple[PositiveFloat, PositiveFloat, PositiveFloat]
Shrink = Annotated[float, Field(ge=0.5, le=4)]
InnerChannels = tuple[  # between the two convolutions of ResNet-18's blocks, for each stage
    Annotated[int, Field(ge=1, le=64)], Annotated[int, Field(ge=1, le=128)], Annotated[int, Field(ge=1, le=256)]
]
Stain = Literal["he", "fluorescence"]
EfficientNetVariant = Literal["b0", "b1", "b2", "b3", "b4", "b5", "b6", "b7"]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Calibration(Settings):
    """Platt scaling: a line through the log-odds. The default changes nothing."""

    slope: PositiveFloat = 1
    intercept: float = 0

    def apply(self, score: np.ndarray) -> np.ndarray:
        right = np.exp(self.intercept) * score**self.slope
        return right / (right + (1 - score) ** self.slope)


class Stage(Settings):
    """One network. Its files are `<name>.safetensors` and `<name>.onnx`."""

    role: ClassVar[str]

    @property
    def name(self) -> str:
        return self.role


class PixelStage(Stage):
    """A network that takes 8-bit RGB, N × height × width × 3, and standardises it itself."""

    mpp: PositiveFloat
    pixel_mean: Levels = 128.0
    pixel_std: Spread = 64.0

    def pixels(self, length_um: float) -> int:
        return round(length_um / self.mpp)


class NormaliseStage(Stage):
    role = "normalise"
    network: Literal["pointwise"] = "pointwise"
    target: str
    width: PositiveInt = 32


class GeneratorStage(PixelStage):
    """A convolutional CycleGAN generator: RGB levels in, and out."""

    network: Literal["residual", "resnet"] = "residual"
    width: PositiveInt = 16
    blocks: PositiveInt = 2
    pixel_mean: Levels = 127.5
    pixel_std: Spread = 127.5


class RedrawStage(GeneratorStage):
    """Normalisation by a generator that draws the whole image anew."""

    role = "normalise"
    network: Literal["resnet"] = "resnet"
    target: str
    tile_px: int = Field(1024, ge=64)


class RepairStage(GeneratorStage):
    role = "repair"


class MixtureStage(Stage):
    role = "mixture"
    network: Literal["dcgmm"] = "dcgmm"
    mpp: PositiveFloat
    classes: int = Field(4, ge=2)
    width: PositiveInt = 8


class StainNormalisation(Settings):
    mixture: MixtureStage
    repair: RepairStage


class AnchorLevel(Settings):
    """The anchors of one pyramid level: each aspect ratio of the first size, then of the next."""

    stride_um: PositiveFloat
    sizes_um: tuple[PositiveFloat, ...] = Field(min_length=1)
    aspect_ratios: tuple[PositiveFloat, ...] = Field((1.0,), min_length=1)  # height over width
    offset: Probability = 0.5  # of a stride, from the cell's corner


class ProposeStage(PixelStage):
    role = "propose"
    network: Literal["retinanet-resnet18", "retinanet-resnet50-fpn"] = "retinanet-resnet18"
    channels: PositiveInt = 64
    head_convolutions: PositiveInt = 2
    stride_in_1x1: bool = False  # as in the ResNet-50 of detectron2's model zoo
    classes: tuple[str, ...] = Field(("mitosis",), min_length=1)
    anchors: tuple[AnchorLevel, ...] = Field(min_length=1)
    tile_px: int | None = Field(None, ge=128)  # without it, whatever suits the device
    max_overlap: Probability | None = None  # of two boxes of one class, as intersection over union
    min_distance_um: PositiveFloat = 10.0
    min_score: Probability = 0.05
    second_look_um: NonNegativeFloat = 48.0  # the crop in which candidates are scored and placed again; 0 for none

    @property
    def multiple_px(self) -> int:
        """Of the sides of an input."""
        return 16 if self.network == "retinanet-resnet18" else 32


class ScoutStage(ProposeStage):
    """A pruned copy of the detector, which finds the candidates that the detector then scores."""

    role = "scout"
    network: Literal["retinanet-resnet18"] = "retinanet-resnet18"
    inner_channels: InnerChannels


class VerifyStage(PixelStage):
    role = "verify"
    network: Literal["efficientnet"] = "efficientnet"
    variant: EfficientNetVariant = "b6"
    padding: Literal["timm", "tensorflow"] = "timm"  # the second is efficientnet-pytorch's own
    crop_um: PositiveFloat
    outputs: tuple[Literal["mitosis"], Literal["atypical"]] | tuple[Literal["mitosis"]] = ("mitosis", "atypical")


class NucleiStage(PixelStage):
    """A UNet for one stain. Each encoder stage halves the resolution, and each decoder step doubles it."""

    stain: Stain
    network: Literal["unet-resnet18"] = "unet-resnet18"
    encoder_stages: int = Field(ge=1, le=4)
    decoder_channels: tuple[PositiveInt, ...] = Field(min_length=1)
    edge_threshold: Probability = 0.5  # the paper's κe
    centre_threshold: Probability = 0.5  # κc, on the UNet's own score
    calibration: Calibration = Calibration()

    @property
    def name(self) -> str:
        return self.stain

    @property
    def coarsest_stride_px(self) -> int:
        return 2 ** (self.encoder_stages + 1)

    @property
    def output_stride_px(self) -> int:
        return self.coarsest_stride_px >> len(self.decoder_channels)

    @model_validator(mode="after")
    def _decoder_fits_the_encoder(self) -> Self:
        if not self.output_stride_px:
            raise ValueError("decoder_channels may have at most encoder_stages + 1 entries")
        return self


class Description(Settings):
    format_version: int = FORMAT_VERSION
    name: str

    @property
    def networks(self) -> tuple[Stage, ...]:
        raise NotImplementedError


class Search(Settings):
    """One search of the image, whose candidates get their second look in every view."""

    shrink: Shrink
    min_score_share: Probability  # of the detector's `min_score`, since a figure may score higher in another view
    scout_channels: InnerChannels | None = None  # without them, the detector itself searches


class Scoring(Settings):
    """How the networks' views and scores make one candidate."""

    # The networks take size for evidence, so each figure is scored in the image shrunk by each of these factors.
    shrinks: tuple[Shrink, ...] = Field((1.0,), min_length=1)
    fine_grain: NonNegativeFloat = 0  # in tissue of a finer grain, those factors fall in proportion
    search: Search | None = None  # without it, each view is searched
    detector_weight: Probability = 0.5  # in the geometric mean of the two scores


def scout_stage(detector: ProposeStage, scoring: Scoring) -> ScoutStage | None:
    if not (scoring.search and scoring.search.scout_channels and detector.second_look_um):
        return None
    return ScoutStage(**dict(detector), inner_channels=scoring.search.scout_channels)


class MitosisDescription(Description):
    task: Literal["mitosis"] = "mitosis"
    normalise: NormaliseStage | RedrawStage | None
    propose: ProposeStage
    verify: VerifyStage | None
    scoring: Scoring
    calibration: Calibration = Calibration()
    atypical_calibration: Calibration = Calibration()
    threshold: Probability  # on the calibrated score

    @property
    def scout(self) -> ScoutStage | None:
        return scout_stage(self.propose, self.scoring)

    @property
    def networks(self) -> tuple[Stage, ...]:
        return tuple(filter(None, (self.normalise, self.scout, self.propose, self.verify)))

    @model_validator(mode="after")
    def _scout_fits_the_detector(self) -> Self:
        scout_stage(self.propose, self.scoring)
        return self


class NucleiDescription(Description):
    task: Literal["nuclei"] = "nuclei"
    normalise: StainNormalisation | None = None  # for H&E
    stages: tuple[NucleiStage, ...] = Field(min_length=1)

    @property
    def networks(self) -> tuple[Stage, ...]:
        return (self.normalise.mixture, self.normalise.repair, *self.stages) if self.normalise else self.stages
