"""Hard negatives: what a network takes for a figure in the train images, and is not one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from metaphase.bundles.description import ProposeStage
from metaphase.images.tiles import tile_grid
from metaphase.mitosis.anchors import decode_anchors
from metaphase.neighbours import suppress_neighbours
from metaphase_training.context import Run
from metaphase_training.data.appearance import as_levels
from metaphase_training.loop import Objective
from metaphase_training.mitosis.material import Material
from metaphase_training.mitosis.sites import Sites

MOST_SEARCHED_MM2 = 100.0  # in one round, so that its time and memory do not grow with the data
_MINED_PER_MM2 = 800
_FLAT_TOP_PER_MM2 = 25  # weight falls as 1 / (rank per mm² + this)
_PROBABLY_REAL_PER_MM2 = 12  # where labels are missing, the top ranks are mostly true figures
_CORE_PX, _MARGIN_PX = 80, 16
_BATCH = 256


class MiningObjective(Objective):
    """Keeps the negatives mined so far in the checkpoint."""

    def __init__(self, network: nn.Module, material: Material, negatives: Sites, run: Run) -> None:
        super().__init__()
        self.network, self.material, self.negatives, self.run = network, material, negatives, run

    def get_extra_state(self) -> dict[str, Tensor]:
        return vars(self.negatives)

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.negatives = Sites(**state).to(self.material.device)


@torch.no_grad()
def look_at(network: nn.Module, material: Material, sites: Sites, side: int, run: Run, read: Callable) -> list:
    """`read(outputs, batch)` of the network's outputs on upright crops around `sites`."""
    training, results = network.training, []
    network.eval()
    for start in range(0, len(sites), _BATCH):
        batch = sites[start : start + _BATCH]
        crops = material.atlas.cut(material.atlas.upright_views(batch.image, batch.xy_um / material.atlas.mpp), side)
        with run.mixed_precision():
            outputs = network(as_levels(crops))
        results.append(read(outputs, batch))
    network.train(training)
    return results


def mine_with_detector(detector: nn.Module, stage: ProposeStage, material: Material, run: Run, step: int) -> Sites:
    """Of more than `MOST_SEARCHED_MM2`, each `step` searches another sample."""
    sizes = material.atlas.sizes.cpu().numpy()
    # Whole cores, so that every crop has one size.
    grids = [tile_grid(width, height, _CORE_PX, multiple=_CORE_PX) for width, height in sizes.tolist()]
    image = torch.tensor([index for index, grid in enumerate(grids) for _ in grid])
    centres = (torch.tensor([tile.origin for grid in grids for tile in grid]) + _CORE_PX / 2) * stage.mpp
    side = _CORE_PX + 2 * _MARGIN_PX

    def strongest_hits(outputs: tuple[Tensor, Tensor], batch: Sites) -> np.ndarray:
        logits, deltas = outputs[0].float(), outputs[1].float()
        peaks = logits.masked_fill(logits < nn.functional.max_pool2d(logits, 3, 1, 1), -torch.inf)
        hits = decode_anchors([peaks.cpu().numpy(), deltas.cpu().numpy()], stage, min_score=1e-4)
        owner = batch.image.cpu().numpy()[hits.sample]
        xy = batch.xy_um.cpu().numpy()[hits.sample] / stage.mpp + hits.xy - side / 2
        usable = (np.abs(hits.anchor_xy - side / 2) < _CORE_PX / 2) & (xy > 2) & (xy < sizes[owner] - 2)
        return np.column_stack([owner, xy * stage.mpp, hits.score])[usable.all(axis=1)]

    searched = np.random.default_rng((run.seed, step)).random(len(image)) < _searched_share(material)
    tiles = Sites(image, centres, torch.ones(len(image)))[torch.from_numpy(searched)].to(run.device)
    found = np.concatenate(look_at(detector, material, tiles, side, run, strongest_hits))
    # Image by image, since hundreds of regions give millions of hits.
    found = found[found[:, 0].argsort(kind="stable")]
    by_image = np.split(found, np.flatnonzero(np.diff(found[:, 0])) + 1)
    apart = [hits[suppress_neighbours(hits[:, 1:3], hits[:, 3], stage.min_distance_um)] for hits in by_image]
    kept = torch.tensor(np.concatenate(apart)).float()
    candidates = material.clear_of_figures(Sites(kept[:, 0].long(), kept[:, 1:3], kept[:, 3]).to(run.device))
    return hardest(candidates, material)


def hardest(scored: Sites, material: Material, copies: int = 1) -> Sites:
    """Weigh sites, whose weights are scores, by their rank within their source. Each place occurs `copies` times."""
    scored = scored[scored.weight.argsort(descending=True, stable=True)]
    group_of = material.source_of * 2 + material.fully_labelled
    rank_per_mm2 = torch.zeros_like(scored.weight)
    searched_mm2 = copies * _searched_share(material) * material.area_mm2
    for group in group_of.unique():
        members = group_of[scored.image] == group
        ranks = members.cumsum(0)[members] - 1
        rank_per_mm2[members] = ranks / searched_mm2[group_of == group].sum().clamp(min=1e-3)
    trusted = material.fully_labelled[scored.image] | (rank_per_mm2 > _PROBABLY_REAL_PER_MM2)
    ranked = scored.weighted(1 / (rank_per_mm2 + _FLAT_TOP_PER_MM2))[trusted & (rank_per_mm2 < _MINED_PER_MM2)]
    return material.shared_by_source(ranked, "negatives")


def _searched_share(material: Material) -> float:
    atlas = material.atlas
    return min(1, MOST_SEARCHED_MM2 / (atlas.sizes.prod(dim=1).sum().item() * atlas.mpp**2 / 1e6))
