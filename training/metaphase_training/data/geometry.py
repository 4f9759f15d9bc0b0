"""Random views: any rotation, a flip, another scale, and an image edge nearby."""

import math

import torch
from torch import Tensor

from metaphase_training.data.atlas import Atlas, Views
from metaphase_training.data.chance import Chance


def random_views(
    atlas: Atlas,
    image: Tensor,
    site: Tensor,
    place: Tensor,
    scale: float,
    edges: float = 0,
    reach_um: float = math.inf,
) -> Views:
    """Views that show each `site` at `place`, in pixels from the crop's centre.

    Each side of the image moves close to the site with probability `edges`. Small patches have their negatives
    near an edge and their figures far from one, and a network would otherwise learn just that. No side lies beyond
    `reach_um`, so that a site in a large image has as much mirrored tissue around it as one in a patch.
    """
    chance = Chance(len(image), atlas.device)
    angle = chance.uniform(0, 2 * math.pi)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1).reshape(-1, 2, 2)
    stretch = (chance.uniform(-scale, scale, 1, 1) + chance.normal(scale / 5, 1, 2)).exp()
    warp = rotation * stretch * chance.normal(1, 1, 2).sign()

    def reach() -> Tensor:
        return torch.where(chance.happens(edges, 2), chance.uniform(3, 12, 2), reach_um) / atlas.mpp

    low, high = (site - reach()).clamp(min=0), torch.minimum(site + reach(), atlas.sizes[image])
    return Views(image, site - (warp * place[:, None]).sum(dim=2), warp, low, high)
