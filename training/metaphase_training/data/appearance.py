"""Other stains, scanners and codecs. Images are N × RGB × height × width, 0 to 1."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, interpolate, pad

from metaphase_training.data.chance import per_image

# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston 2001), one per row.
STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
_RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.1687, -0.3313, 0.5), (0.5, -0.4187, -0.0813))
_DARKEST = 0.02


def restain(images: Tensor, strength: float) -> Tensor:
    """Change each dye's amount and hue, then the scanner's white balance, gamma and saturation."""
    chance = per_image(images)
    stains, unmix = _with_inverse(STAINS, images.device)
    amounts = (chance.normal(0.22 * strength, 3, 1) + chance.normal(0.12 * strength, 1, 1)).exp()
    mixing = unmix @ (amounts * (stains + chance.normal(0.05 * strength, 3, 3)))
    density = _mix_channels(-(images + _DARKEST).log(), mixing.mT)
    images = ((-density).exp() - _DARKEST) * (
        chance.normal(0.03 * strength, 3, 1, 1) + chance.normal(0.05 * strength)
    ).exp()
    images = images.clamp(1e-3, 1) ** chance.normal(0.15 * strength).exp()
    return torch.lerp(images.mean(dim=1, keepdim=True), images, chance.normal(0.2 * strength).exp()).clamp(0, 1)


def fade(images: Tensor, share: float) -> Tensor:
    """H&E: make some images pale, as thin or old sections are, and their nuclei paler than the rest."""
    chance = per_image(images)
    stains, unmix = _with_inverse(STAINS, images.device)
    amounts = chance.uniform(0.45, 1, 1, 1).repeat(1, 3, 1)
    amounts[:, 0] *= chance.uniform(0.5, 1, 1)
    density = _mix_channels(-(images + _DARKEST).log(), (unmix @ (amounts * stains)).mT)
    density = torch.lerp(density.mean(dim=(2, 3), keepdim=True), density, chance.uniform(0.6, 1))
    return torch.where(chance.happens(share), ((-density).exp() - _DARKEST).clamp(0, 1), images)


def reilluminate(images: Tensor, strength: float) -> Tensor:
    """Fluorescence: another exposure and gamma, brightness that varies from place to place, and haze."""
    chance = per_image(images)
    field = interpolate(chance.normal(0.3 * strength, 1, 6, 6), images.shape[2:], mode="bilinear")
    lit = (
        images.clamp(min=1e-3) ** chance.normal(0.25 * strength).exp()
        * (field + chance.normal(0.35 * strength) - 0.15).exp()
    )
    haze = interpolate(avg_pool2d(lit, 8), images.shape[2:], mode="bilinear") * chance.uniform(-0.3, 0.4) * strength
    return (lit + haze + chance.normal(0.04 * strength)).clamp(0, 1)


def add_ghosts(images: Tensor, mpp: float, share: float) -> Tensor:
    """Fluorescence: behind some images, another one, dim and blurred like nuclei outside the focal plane."""
    chance = per_image(images)
    ghosts = blur(images.roll(1, 0), chance.uniform(0.2, 1.2, 1) / mpp) * chance.uniform(0.15, 0.45)
    return torch.where(chance.happens(share), torch.maximum(images, ghosts), images)


def empty_fields(like: Tensor, mpp: float, brightfield: bool) -> Tensor:
    """Images of nothing: a flat colour and noise; in brightfield mostly glass, with a speck or two strokes of ink."""
    chance = per_image(like)
    soiled = chance.happens(0.7 * brightfield)
    fields = torch.where(soiled, chance.uniform(0.85, 1), chance.uniform(0, 1) + chance.normal(0.1, 3, 1, 1)).expand_as(
        like
    )
    steps = (torch.arange(like.shape[2], device=like.device) - like.shape[2] / 2) * mpp
    angle = chance.uniform(0, torch.pi, 2, 1, 1)
    to_lines = (steps * angle.cos() + steps[:, None] * angle.sin() + chance.normal(10, 2, 1, 1)).abs()
    to_strokes = (to_lines + 1.5 - chance.uniform(0, 3.5, 2, 1, 1) ** 2).amin(dim=1, keepdim=True)
    fields = soil(
        fields, torch.where(chance.happens(0.3), torch.hypot(steps, steps[:, None]), to_strokes), soiled.flatten()
    )
    noise = torch.randn_like(like)
    noise = torch.where(chance.happens(0.5), noise, noise[:, :1]) * torch.where(
        soiled, 0.01, chance.uniform(0, 0.55) ** 2
    )
    return rescan((fields + noise).clamp(0, 1), mpp)


def rescan(images: Tensor, mpp: float) -> Tensor:
    """Blur or sharpen, and add noise."""
    chance = per_image(images)
    softness = torch.where(chance.happens(0.6), chance.uniform(-0.9, 0.3), chance.uniform(0.3, 1))
    images = torch.lerp(images, blur(images, chance.uniform(0.2, 0.55, 1) / mpp), softness)
    noise = torch.randn_like(images) * chance.uniform(0, 0.025) * chance.happens(0.3)
    return (images + noise).clamp(0, 1)


def blur(images: Tensor, sigma_px: Tensor) -> Tensor:
    """A Gaussian of each image's own width; `sigma_px` is N × 1."""
    count, channels, height, width = images.shape
    reach = 4
    taps = (-((torch.arange(-reach, reach + 1, device=images.device) / sigma_px) ** 2) / 2).softmax(dim=1)
    taps = taps.repeat_interleave(channels, dim=0)[:, None, None]
    planes = pad(images, (reach,) * 4, mode="reflect").reshape(1, count * channels, height + 2 * reach, -1)
    return conv2d(conv2d(planes, taps, groups=len(taps)), taps.mT, groups=len(taps)).reshape(images.shape)


def recompress(images: Tensor) -> Tensor:
    """JPEG's two losses: coarser colour, and rounded cosine coefficients. Sides are multiples of 8."""
    chance = per_image(images)
    count, _, height, width = images.shape
    to_ycbcr, to_rgb = _with_inverse(_RGB_TO_YCBCR, images.device)
    planes = _mix_channels(images, to_ycbcr[None])
    coarse_colour = interpolate(avg_pool2d(planes[:, 1:], 2), scale_factor=2.0, mode="bilinear")
    planes = torch.cat([planes[:, :1], torch.where(chance.happens(0.5), coarse_colour, planes[:, 1:])], dim=1)
    basis, steps = _cosine_basis(images.device)
    blocks = planes.reshape(count, 3, height // 8, 8, width // 8, 8).transpose(3, 4).reshape(count, -1, 64)
    steps = steps * chance.uniform(0.05, 0.9, 1, 1)
    blocks = ((blocks @ basis.T / steps).round() * steps) @ basis
    planes = blocks.reshape(count, 3, height // 8, width // 8, 8, 8).transpose(3, 4).reshape(images.shape)
    return torch.where(chance.happens(0.5), _mix_channels(planes, to_rgb[None]).clamp(0, 1), images)


def soil(images: Tensor, distance_um: Tensor, chosen: Tensor) -> Tensor:
    """Put a speck of dust or ink on the `chosen` images, where `distance_um` (N × 1 × height × width) is small."""
    chance = per_image(images)
    raggedness = interpolate(chance.normal(1, 1, 10, 10), images.shape[2:], mode="bilinear") * chance.uniform(0, 0.7)
    radius = chance.uniform(0.3, 2.3).exp() * raggedness.exp()
    cover = ((radius - distance_um) / chance.uniform(0.05, 0.6)).sigmoid() * chance.uniform(0.8, 1.1).clamp(max=1)
    grey = chance.uniform(0, 0.3) + chance.normal(0.02, 3, 1, 1)
    colour = torch.where(chance.happens(0.5), grey, chance.uniform(0, 0.7, 3, 1, 1)).clamp(0, 1)
    return torch.lerp(images, colour, cover * chosen[:, None, None, None])


def as_levels(images: Tensor) -> Tensor:
    """The layout and range that networks take."""
    return images.permute(0, 2, 3, 1) * 255


def _mix_channels(images: Tensor, matrices: Tensor) -> Tensor:
    return sum((matrices[:, :, index, None, None] * images[:, index, None] for index in range(3)), images.new_zeros(()))


@cache
def _with_inverse(rows: tuple, device: torch.device) -> tuple[Tensor, Tensor]:
    matrix = torch.tensor(rows)
    return matrix.to(device), matrix.inverse().to(device)


@cache
def _cosine_basis(device: torch.device) -> tuple[Tensor, Tensor]:
    """The 8 × 8 cosine transform, and steps that grow with frequency as JPEG's do at quality 50."""
    index = torch.arange(8.0)
    cosines = (torch.pi * index[:, None] * (index + 0.5) / 8).cos()
    cosines /= cosines.norm(dim=1, keepdim=True)
    return torch.kron(cosines, cosines).to(device), ((10 + 7 * (index[:, None] + index)).flatten() / 255).to(device)
