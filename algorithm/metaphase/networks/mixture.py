"""DCGMM: a Gaussian mixture of an image's colours, whose memberships a small network reads from the density alone."""

import torch
from torch import Tensor, nn

_LEAST_DENSITY = 0.03  # hue means nothing on glass
_LEAST_VARIANCE = 1e-4
_ROOT_3 = 3**0.5


class StainMixture(nn.Module):
    template: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.reader = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=2, dilation=2, padding_mode="replicate"),
            nn.ReLU(),
            nn.Conv2d(width, classes, 1),
        )
        # Classes start as bands of density, from glass to chromatin, so that none starts empty.
        self.bands = nn.Parameter(torch.linspace(-2.2, 0, classes).reshape(-1, 1, 1))
        self.register_buffer("template", torch.ones(classes, 7))

    def forward(self, pixels: Tensor, image_moments: Tensor) -> tuple[Tensor, Tensor]:
        """`pixels` with each class moved from `image_moments` to the template's; and these pixels' own moments."""
        colours = hue_saturation_density(pixels)
        shares = self.memberships(colours)
        (mean, deviation), (wanted_mean, wanted_deviation) = gaussians(image_moments), gaussians(self.template[None])
        gain = (wanted_deviation / deviation).clamp(0.5, 2.0)
        gains, offsets = (shares.mT @ table for table in (gain, wanted_mean - gain * mean))
        moved = colours.flatten(2).mT * gains + offsets
        return _levels(moved).reshape(pixels.shape), moments(colours, shares)

    def memberships(self, colours: Tensor) -> Tensor:
        """N × classes × pixels."""
        density = colours[:, 2:].log()
        return (self.reader(density + 1) - 4 * (density - self.bands) ** 2).softmax(dim=1).flatten(2)


def hue_saturation_density(pixels: Tensor) -> Tensor:
    """From RGB levels, N × height × width × 3, to planes of the two chromatic coordinates and the mean density."""
    red, green, blue = (_LEAST_DENSITY - ((pixels.float() + 1) / 256).log()).unbind(3)
    density = (red + green + blue) / 3
    return torch.stack([red / density - 1, (green - blue) / (_ROOT_3 * density), density], dim=1)


def moments(colours: Tensor, shares: Tensor) -> Tensor:
    """Each class's mass, three sums and three sums of squares. Those of an image's parts add up."""
    flat = colours.flatten(2).mT
    return shares @ torch.cat([torch.ones_like(flat[..., :1]), flat, flat * flat], dim=2)


def gaussians(sums: Tensor) -> tuple[Tensor, Tensor]:
    """Means and deviations from `moments`."""
    mean, square = (sums[..., 1:] / (sums[..., :1] + 1e-3)).chunk(2, dim=-1)
    return mean, ((square - mean * mean).clamp(min=0.0) + _LEAST_VARIANCE).sqrt()


def _levels(colours: Tensor) -> Tensor:
    x, y, density = colours.unbind(2)
    channels = torch.stack([x + 1, (2 - x + _ROOT_3 * y) / 2, (2 - x - _ROOT_3 * y) / 2], dim=2) * density[..., None]
    return (256 * (_LEAST_DENSITY - channels).exp() - 1).clamp(0.0, 255.0)
