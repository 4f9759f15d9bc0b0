"""The train images as one network sees them: normalised, at its pixel size, with their figures."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from metaphase.bundles.description import RedrawStage
from metaphase.bundles.runners import Runner
from metaphase.images.reader import read_header
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import Recolour, fit_recolouring, redrawn
from metaphase.parallel import parallel_map
from metaphase.progress import track
from metaphase_training.context import Run
from metaphase_training.data.atlas import Atlas, Views
from metaphase_training.data.sets import Example
from metaphase_training.data.windows import LARGEST_WHOLE_PIXELS
from metaphase_training.mitosis.patches import recolour_by_case
from metaphase_training.mitosis.sites import NO_WEIGHT, Sites

# A label can lie between two daughter nuclei, so nothing nearer to one than this is a sure negative.
CLEARANCE_UM = 9.0
_WIDE_UM = 128  # an image that fills a scene without being mirrored
_FAR = 1e6
_AT_ONCE = 4


@dataclass(frozen=True)
class _Prepared:
    figures_um: np.ndarray
    lookalikes_um: np.ndarray
    tissue_um: np.ndarray
    area_mm2: float
    atypical: list[float]


class Material:
    def __init__(
        self,
        examples: Sequence[Example],
        generator: Runner | None,
        mpp: float,
        run: Run,
        redraw: RedrawStage | None = None,
    ) -> None:
        examples = [example for example in examples if example.source.figures or example.source.negatives]
        examples = [example for example in examples if example.labels or not _is_slide(example)]
        by_case = recolour_by_case(examples, generator) if generator and not redraw else {}
        prepared: list[_Prepared] = []

        def prepare(example: Example) -> tuple[np.ndarray, _Prepared]:
            return _prepare(example, generator, mpp, redraw, by_case.get(example))

        def pixels() -> Iterator[np.ndarray]:
            groups = list(batched(examples, _AT_ONCE))
            for some in track(groups, "Loading images", len(groups)):
                for image, facts in parallel_map(prepare, some, "Reading"):
                    prepared.append(facts)
                    yield image

        self.device, self.atlas = run.device, Atlas(pixels(), mpp, run)
        self.sources = list(dict.fromkeys(example.source for example in examples))
        self.source_of = self._tensor([self.sources.index(example.source) for example in examples]).long()
        self.fully_labelled = self._tensor([example.fully_labelled for example in examples]).bool()
        self.area_mm2 = self._tensor([image.area_mm2 for image in prepared])
        self._figures_um = pad_sequence([self._tensor(image.figures_um) for image in prepared], True, _FAR)

        figures = self._sites([image.figures_um for image in prepared])
        cases = [examples[index].listed.case for index in figures.image.tolist()]
        case_sizes = Counter(cases)
        # A slide with hundreds of figures must not outweigh the many with a few.
        figures = figures.weighted(self._tensor([min(case_sizes[case], 100) ** -0.3 for case in cases]))
        self.figures = self.shared_by_source(figures, "figures")
        self.atypical = self._tensor([flag for image in prepared for flag in image.atypical])
        self.lookalikes = self.clear_of_figures(self._sites([image.lookalikes_um for image in prepared]))
        tissue = self.clear_of_figures(self._sites([image.tissue_um for image in prepared]))
        self.tissue = self.shared_by_source(tissue, "negatives")
        wide = self.atlas.sizes[tissue.image].amin(dim=1) * mpp >= _WIDE_UM
        self.wide_tissue = self.tissue[wide] if wide.any() else self.tissue

    def labelled_boxes(self) -> tuple[Sites, Tensor]:
        """Figures and look-alikes, all weighing the same; and 0 for each figure, 1 for each look-alike."""
        sites = self.figures + self.lookalikes
        kinds = torch.arange(len(sites), device=self.device) >= len(self.figures)
        return sites.weighted(torch.ones_like(sites.weight)), kinds.long()

    def shared_by_source(self, sites: Sites, kind: str) -> Sites:
        """Rescale weights so that each source has the recipe's share of `figures` or `negatives`."""
        source = self.source_of[sites.image]
        shares = self._tensor([getattr(source, kind) for source in self.sources])
        totals = torch.zeros_like(shares).index_add(0, source, sites.weight)
        return sites.weighted(sites.weight * (shares / totals.clamp(min=NO_WEIGHT))[source]).with_total(1)

    def clear_of_figures(self, sites: Sites) -> Sites:
        nearest = torch.full_like(sites.weight, math.inf)
        for figure in self._figures_um.unbind(1):
            nearest = nearest.minimum((figure[sites.image] - sites.xy_um).norm(dim=1))
        return sites[nearest > CLEARANCE_UM]

    def offsets_to_figures(self, views: Views, side: int, stride: int) -> Tensor:
        """From each anchor of each crop to the nearest figure it shows: N × 2 × rows × columns, in crop pixels."""
        position, mirrored = views.locate(side, stride)
        figures = self._figures_um[views.image] / self.atlas.mpp
        shown = ((figures >= views.low[:, None]) & (figures <= views.high[:, None])).all(dim=2, keepdim=True)
        offsets = torch.where(shown, figures, _FAR)[:, None, None] - position[..., None, :]
        nearest = offsets.norm(dim=4, keepdim=True).argmin(dim=3, keepdim=True)
        offset = offsets.take_along_dim(nearest, dim=3)[..., 0, :] * mirrored
        return torch.einsum("nij,nyxj->niyx", torch.linalg.inv_ex(views.warp).inverse, offset)

    def _sites(self, points: list[np.ndarray]) -> Sites:
        image = self._tensor(np.repeat(np.arange(len(points)), [len(xy) for xy in points]))
        return Sites(image.long(), self._tensor(np.concatenate(points)), torch.ones_like(image))

    def _tensor(self, values: Sequence | np.ndarray) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device)


def _is_slide(example: Example) -> bool:
    header = read_header(example.listed.path)
    return header.width * header.height > LARGEST_WHOLE_PIXELS


def _prepare(
    example: Example, generator: Runner | None, mpp: float, redraw: RedrawStage | None, recolour: Recolour | None
) -> tuple[np.ndarray, _Prepared]:
    image = example.open()
    tissue = find_tissue(image)
    figures, size = example.points("mitosis"), np.array([image.width, image.height])
    lookalikes = example.points("lookalike")
    cells = (np.argwhere(tissue.mask)[::3, ::-1] + 0.5) * tissue.cell_px
    if generator and redraw:
        pixels = Resampled(redrawn(tissue, generator, redraw).image, mpp).read_whole()
    else:
        recolour = recolour or fit_recolouring(generator, tissue.colours)
        pixels = recolour(Resampled(image, mpp).read_whole())
    return pixels, _Prepared(
        figures_um=figures * image.mpp,
        lookalikes_um=np.clip(lookalikes, 0, size) * image.mpp,
        tissue_um=np.minimum(cells, size) * image.mpp,
        area_mm2=tissue.area_mm2,
        atypical=atypical_flags(example, size).tolist(),
    )


def atypical_flags(example: Example, size: np.ndarray) -> np.ndarray:
    """1, 0 or NaN (unknown) for each figure. The `atypical` column speaks of the figure nearest the centre."""
    figures = example.points("mitosis")
    flags = np.full(len(figures), np.nan)
    if len(figures):
        stated = {"true": 1.0, "false": 0.0}.get(example.listed.row.text("atypical").lower(), np.nan)
        flags[np.linalg.norm(figures - size / 2, axis=1).argmin()] = stated
    return flags
