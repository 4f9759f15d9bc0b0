"""H&E given a template's colours: DCGMM, then the generator that repairs its artefacts."""

from dataclasses import dataclass

import numpy as np

from metaphase.bundles.description import MixtureStage
from metaphase.bundles.runners import Runner
from metaphase.images.repainted import repainted
from metaphase.images.resample import Resampled
from metaphase.images.tissue import Tissue

_SURVEY_TILES, _SURVEY_PX = 48, 128
_TILE_PX = 512


@dataclass(frozen=True)
class StainNormaliser:
    stage: MixtureStage
    mixture: Runner
    repair: Runner | None

    def moments(self, tissue: Tissue) -> np.ndarray:
        """Of each class's colours, in tiles from all over the tissue."""
        view, total = Resampled(tissue.image, self.stage.mpp), np.zeros((1, self.stage.classes, 7), np.float32)
        for tile in tissue.some_tiles(view, _SURVEY_PX, _SURVEY_TILES):
            total += self.mixture(view.read(*tile.origin, *tile.size)[None], total)[1]
        return total

    def __call__(self, tissue: Tissue) -> Tissue:
        """The same tissue, normalised, at the stage's pixel size."""
        moments = self.moments(tissue)

        def paint(pixels: np.ndarray) -> np.ndarray:
            moved = self.mixture(pixels[None], moments)[0]
            return (self.repair((moved + 0.5).astype(np.uint8))[0] if self.repair else moved)[0]

        return tissue.shown_by(repainted(Resampled(tissue.image, self.stage.mpp), paint, _TILE_PX))
