"""The three stages, joined."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from metaphase.bundles.bundle import Bundle
from metaphase.bundles.description import MitosisDescription, RedrawStage
from metaphase.bundles.runners import Device, Engine
from metaphase.detector import Detector
from metaphase.errors import ImageError, MetaphaseError
from metaphase.images.image import Image
from metaphase.images.tissue import Tissue, find_tissue
from metaphase.mitosis.crops import Cropper
from metaphase.mitosis.grading import describe_count, describe_hotspot
from metaphase.mitosis.hotspot import DEFAULT_AREA_MM2, Hotspot, find_hotspot
from metaphase.mitosis.normalise import fit_recolouring, redrawn
from metaphase.mitosis.verify import best_of_views
from metaphase.mitosis.views import find_views
from metaphase.nuclei.detector import NucleiDetector
from metaphase.nuclei.fluorescence import normalise_fluorescence
from metaphase.nuclei.stain import nuclear_channel, recognise_stain
from metaphase.report.content import mitosis_content
from metaphase.result import Result, make_table, positions

if TYPE_CHECKING:
    from shapely import Geometry

_HOTSPOT_RANGE_MM2 = (0.01, 100)
_MOST_ADDED = 300


class MitosisDetector(Detector[MitosisDescription]):
    """Finds mitotic figures in any number of H&E images, with one bundle."""

    task = "mitosis"
    coarsest_mpp = 1.05

    def __init__(
        self,
        model: str | os.PathLike[str] | Bundle = "mitosis",
        device: Device | Engine = "auto",
        *,
        hotspot_area: float = DEFAULT_AREA_MM2,
        nottingham: bool = False,
        per_nuclei: bool = False,
        report: bool = True,
    ) -> None:
        """Without `report`, a result has neither a hotspot nor a review page."""
        if not _HOTSPOT_RANGE_MM2[0] <= hotspot_area <= _HOTSPOT_RANGE_MM2[1]:
            raise MetaphaseError("the hotspot's area must be from {} to {} mm²".format(*_HOTSPOT_RANGE_MM2))
        super().__init__(model, MitosisDescription, device, report)
        self._hotspot_area, self._nottingham = float(hotspot_area), nottingham
        self._nuclei = NucleiDetector(device=self.engine, stain="he", report=False) if per_nuclei else None

    def detect_within(self, image: Image, outline: "Geometry | None") -> Result:
        if recognise_stain(image) == "fluorescence" and _glows(image):
            kind = "greyscale" if image.colour_channels == 1 else "fluorescence"
            raise ImageError(f"{image.name}: it is {kind}, where H&E in colour is needed")
        tissue, threshold = find_tissue(image, outline), self.bundle.description.threshold
        table = self._table(tissue)
        if not self.report:
            return self._result(tissue, table, threshold, None)
        hotspot = find_hotspot(positions(table[table["score"] >= threshold]), tissue, self._hotspot_area)
        nuclei = self._count_nuclei(tissue, hotspot)
        report = mitosis_content(tissue, table, threshold, hotspot)
        # The page looks up what follows from a reviewed count, so the rules exist only here.
        counts = range(len(report["candidates"]) + _MOST_ADDED)
        report["by_count"] = [describe_count(count, hotspot, self._nottingham, nuclei) for count in counts]
        return self._result(
            tissue, table, threshold, report, hotspot=describe_hotspot(hotspot, self._nottingham, nuclei)
        )

    def _count_nuclei(self, tissue: Tissue, hotspot: Hotspot) -> int | None:
        if self._nuclei is None:
            return None
        import shapely

        field = shapely.box(*hotspot.corners.ravel())
        return self._nuclei.detect_within(tissue.image, field & (tissue.outline or field)).count

    def _table(self, tissue: Tissue) -> np.ndarray:
        # A pyramid's smaller levels are compressed again, which blurs the chromosomes and lowers the scores.
        stages, seen = self.bundle.description, replace(tissue, image=tissue.image.without_levels())
        generator = self._runner(stages.normalise) if stages.normalise else None
        if generator and isinstance(stages.normalise, RedrawStage):
            seen, generator = redrawn(seen, generator, stages.normalise), None
        cropper = Cropper(seen.image, fit_recolouring(generator, tissue.colours), self.engine.batch_size)
        scout, detector = self._runner(stages.scout or stages.propose), self._runner(stages.propose)
        views = find_views(seen, cropper, scout, detector, stages.propose, stages.scoring, self.engine.tile_px)
        verifier = self._runner(stages.verify) if stages.verify else None
        xy, score, scores = best_of_views(views, cropper, verifier, stages)
        if "atypical" in scores:
            scores["atypical"] = stages.atypical_calibration.apply(scores["atypical"])
        table = make_table(xy * seen.image.mpp / tissue.image.mpp, stages.calibration.apply(score), **scores)
        return table[tissue.within_outline(positions(table))]


def _glows(image: Image) -> bool:
    """Whether a dark image shows anything; a black one simply has no figures."""
    if image.raster.channel_names:
        return True
    return bool(normalise_fluorescence(image, nuclear_channel(image, None)).mask.any())
