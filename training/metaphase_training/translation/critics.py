"""Networks that judge, patch by patch, whether an image is real."""

from itertools import pairwise

from torch import nn


def colour_critic() -> nn.Module:
    """No normalisation layers: they would hide the colour that it has to judge."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 2, stride=2),
        nn.LeakyReLU(0.2),
        nn.Conv2d(32, 64, 2, stride=2),
        nn.LeakyReLU(0.2),
        nn.Conv2d(64, 1, 3),
    )


def slim_critic() -> nn.Module:
    """It sees 26 pixels, about one nucleus, so it cannot ask for more or fewer nuclei."""
    return nn.Sequential(
        nn.Conv2d(3, 32, 4, stride=2),
        nn.LeakyReLU(0.2),
        nn.Conv2d(32, 64, 4, stride=2),
        nn.LeakyReLU(0.2),
        nn.Conv2d(64, 64, 3),
        nn.LeakyReLU(0.2),
        nn.Conv2d(64, 1, 3),
    )


def patchgan_critic() -> nn.Module:
    """The 70 pixel PatchGAN of Zhu et al. 2017."""
    layers = [nn.Conv2d(3, 64, 4, 2, 1), nn.LeakyReLU(0.2)]
    for (inputs, outputs), stride in zip(pairwise((64, 128, 256, 512)), (2, 2, 1), strict=True):
        layers += [nn.Conv2d(inputs, outputs, 4, stride, 1), nn.InstanceNorm2d(outputs), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(512, 1, 4, 1, 1))
