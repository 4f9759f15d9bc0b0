"""Random crops of tissue, for networks that learn without labels."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from metaphase.images.image import Image, Raster
from metaphase.images.resample import Resampled
from metaphase.images.tissue import Tissue
from metaphase_training.context import Run
from metaphase_training.data.atlas import Atlas
from metaphase_training.data.chance import Chance, pick

_SITES_PER_IMAGE = 1024


class TissueCrops:
    """An image weighs the square root of its tissue's area, so that a few large ones do not stand for all."""

    def __init__(self, tissues: Iterable[Tissue], mpp: float, run: Run) -> None:
        random, sites, weights = np.random.default_rng(0), [], []

        def pixels(tissue: Tissue) -> np.ndarray:
            view = Resampled(tissue.image, mpp)
            cells = random.choice(np.argwhere(tissue.mask), _SITES_PER_IMAGE)[:, ::-1]
            sites.append((cells + random.random(cells.shape)) * tissue.cell_px / view.scale)
            weights.append(tissue.area_mm2**0.5)
            return view.read_whole()

        self._atlas = Atlas((pixels(tissue) for tissue in tissues if tissue.mask.any()), mpp, run)
        self._sites = torch.tensor(np.array(sites), device=run.device).float()
        self._weights = torch.tensor(weights, device=run.device)
        self.sizes = self._atlas.sizes.cpu().numpy()

    def draw(self, count: int, side: int) -> Tensor:
        """N × RGB × side × side, 0 to 1. Crops are only flipped: a critic would notice the blur of interpolation."""
        atlas = self._atlas
        image = pick(self._weights, count)
        site = self._sites[image, torch.randint(_SITES_PER_IMAGE, (count,), device=atlas.device)]
        centre = torch.minimum(site, atlas.sizes[image] - side / 2).clamp(min=side / 2).round()
        crops, chance = atlas.cut(atlas.upright_views(image, centre), side), Chance(count, atlas.device, (1, 1, 1))
        crops = torch.where(chance.happens(0.5), crops, crops.flip(2))
        return torch.where(chance.happens(0.5), crops, crops.mT)


def sample_fields(tissue: Tissue, mpp: float, longest: int, count: int) -> list[Tissue]:
    """Up to `count` parts of an image that hold tissue, in memory. Their masks are placed to within a cell."""
    view, fields = Resampled(tissue.image, mpp), []
    for tile in tissue.some_tiles(view, longest, count):
        pixels = view.read(*tile.origin, *tile.size)
        field = tissue.shown_by(Image(tissue.image.name, Raster.from_array(pixels), (mpp, mpp)))
        left, top = (tile.origin / field.cell_px).astype(int)
        columns, rows = np.ceil(tile.size / field.cell_px).astype(int)
        fields.append(replace(field, mask=tissue.mask[top : top + rows, left : left + columns].copy()))
    return [field for field in fields if field.mask.any()]


def glimpse(tissue: Tissue, side: int) -> np.ndarray:
    """A square of the image, around tissue, for a contact sheet."""
    image, cells = tissue.image, np.argwhere(tissue.mask)[:, ::-1]
    middle = cells[np.linalg.norm(cells - cells.mean(axis=0), axis=1).argmin()] if len(cells) else 0
    left, top = np.minimum((middle + 0.5) * tissue.cell_px - side / 2, np.subtract(image.size, side)).clip(0)
    return Resampled(image, image.mpp[0]).read(round(left), round(top), side, side)
