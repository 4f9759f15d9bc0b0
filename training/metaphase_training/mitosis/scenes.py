"""Augmented crops around figures and negatives, drawn so that nothing but the figure tells them apart."""

from dataclasses import dataclass

import torch
from torch import Tensor

from metaphase_training.data.appearance import restain, soil
from metaphase_training.data.atlas import Views
from metaphase_training.data.chance import Chance, per_image, pick
from metaphase_training.data.geometry import random_views
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.sites import Sites
from metaphase_training.schema.common import Augmentation

_LOOKALIKE_SHARE = 0.05
_PLAIN_SHARE = 0.12
_SOILED_SHARE = 0.03
_PATCH_REACH_UM = 16  # from the figure to the edge, in the public sets of patches


@dataclass(frozen=True)
class Cells:
    pixels: Tensor
    views: Views
    disc: Tensor  # 1 around the site, fading to 0: what to keep when it is pasted into other tissue
    figure: Tensor  # indices into the material's figures, for the first cells; the others are negatives


def draw_cells(
    material: Material, negatives: Sites, figures: int, side: int, place: Tensor, augmentation: Augmentation
) -> Cells:
    """One crop for each row of `place`: its site's offset from the crop's centre, in pixels."""
    count, atlas = len(place), material.atlas
    figure = pick(material.figures.weight, figures)
    plain = min(count - figures, round(_PLAIN_SHARE * count))
    hard = negatives.with_total(1 - _LOOKALIKE_SHARE) + material.lookalikes.with_total(_LOOKALIKE_SHARE)
    hard = hard if len(negatives) else hard + material.tissue
    sites = material.figures[figure] + hard.draw(count - figures - plain) + material.tissue.draw(plain)

    views = random_views(
        atlas, sites.image, sites.xy_um / atlas.mpp, place, augmentation.scale, edges=0.15, reach_um=_PATCH_REACH_UM
    )
    steps = torch.arange(side, device=atlas.device) + 0.5 - side / 2
    distance_um = (
        torch.hypot(steps - place[:, 0, None, None, None], steps[:, None] - place[:, 1, None, None, None]) * atlas.mpp
    )
    pixels = atlas.cut(views, side)
    soiled = torch.arange(count, device=atlas.device) >= count - min(plain, round(_SOILED_SHARE * count))
    chance = per_image(pixels)
    disc = ((chance.uniform(8.5, 12) - distance_um) / chance.uniform(0.3, 0.8)).sigmoid()
    return Cells(soil(pixels, distance_um, soiled), views, disc, figure)


def draw_surroundings(material: Material, count: int, side: int, augmentation: Augmentation) -> tuple[Tensor, Views]:
    """Unbroken tissue to paste cells into."""
    atlas, sites = material.atlas, material.wide_tissue.draw(count)
    place = Chance(count, atlas.device).normal(4, 2)
    views = random_views(atlas, sites.image, sites.xy_um / atlas.mpp, place, augmentation.scale)
    return restain(atlas.cut(views, side), augmentation.colour / 4), views
