"""Training the pointwise generator to give every scanner the target's colours."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from metaphase.bundles.description import NormaliseStage
from metaphase.bundles.weights import load_network, save_network
from metaphase.images.resample import Resampled
from metaphase.images.tissue import find_tissue
from metaphase.mitosis.normalise import colour_statistics
from metaphase.networks.pointwise import PointwiseGenerator
from metaphase.parallel import parallel_map
from metaphase_training.context import Run
from metaphase_training.data.appearance import restain
from metaphase_training.data.chance import pick
from metaphase_training.data.sets import Example
from metaphase_training.errors import TrainingError
from metaphase_training.loop import fit
from metaphase_training.schema.common import Schedule
from metaphase_training.schema.mitosis import NormaliseRecipe
from metaphase_training.translation.critics import colour_critic
from metaphase_training.translation.cyclegan import CycleGan, Styled, TranslationBatch

_MPP = 1.0
_SIDE = 32
_COLOURS = 2048
_SWATCHES_PER_STEP = 4
_SETTLING_ROUNDS = 5


class ImageGenerator(PointwiseGenerator):
    def forward(self, colours: Tensor, statistics: Tensor) -> Tensor:
        return super().forward(colours.flatten(2).mT, statistics).mT.reshape(colours.shape)


class NormalisingCycleGan(CycleGan):
    """Also pulls each image's colour statistics to the target's mean ones.

    The target scanner's own slides are pale and dark too, so its critic alone lets such differences through.
    """

    wanted: Tensor

    def __init__(self, recipe: NormaliseRecipe, draw: Callable[[int], TranslationBatch], wanted: Tensor) -> None:
        super().__init__(lambda: ImageGenerator(recipe.stage.width), colour_critic, draw)
        self.weight = recipe.statistics_weight
        self.register_buffer("wanted", wanted)

    def batch_loss(self, drawn: TranslationBatch) -> Tensor:
        return super().batch_loss(drawn) + self.weight * self.distance(drawn.source.style)

    def distance(self, style: Tensor) -> Tensor:
        return (_normalised_style(self.network, style) - self.wanted).abs().mean()


def _normalised_style(generator: Any, style: Tensor) -> Tensor:
    return PointwiseGenerator.forward(generator, style.reshape(len(style), -1, 3), style).flatten(1)


def check_target(examples: Sequence[Example], target: str) -> None:
    domains = sorted({example.listed.domain for example in examples})
    if target not in domains:
        raise TrainingError(f"normalise.stage.target is {target!r}, but the train domains are: {', '.join(domains)}")


def train_normaliser(examples: Sequence[Example], recipe: NormaliseRecipe, run: Run) -> None:
    torch.manual_seed(run.seed)
    count = _SWATCHES_PER_STEP * recipe.schedule.steps
    targets = [example for example in examples if example.listed.domain == recipe.stage.target]
    # The target is among the sources, so that the generator also learns to leave it alone.
    sources, _ = _swatches(examples, count, 0.6, run)
    disguised, plain = _swatches(targets, count, 1.0, run)

    def draw(batch: int) -> TranslationBatch:
        a, b = torch.randint(count, (2, batch), device=run.device)
        return TranslationBatch(
            Styled(sources.images[a], sources.style[a]), plain[b], Styled(disguised.images[b], disguised.style[b])
        )

    gan = NormalisingCycleGan(recipe, draw, _swatches(targets, 256, 0, run)[0].style.mean(dim=0))
    fit(gan, recipe.schedule, run, recipe.stage.name)
    save_network(gan.network, run.out, recipe.stage, "float32")


def adapt_normaliser(examples: Sequence[Example], stage: NormaliseStage, schedule: Schedule, run: Run) -> list[float]:
    """Fit the starting bundle's generator to new images. Returns their distance from the target, before and after.

    A bundle holds no image of its target. The target's colours are those that the generator leaves as they are,
    and what it makes of the new images stands in for the target's images.
    """
    assert run.start is not None
    torch.manual_seed(run.seed)
    count, first = _SWATCHES_PER_STEP * schedule.steps, ImageGenerator(stage.width).to(run.device).requires_grad_(False)
    first.load_state_dict(load_network(run.start, stage).state_dict())
    sources, own = (_swatches(examples, count, strength, run)[0] for strength in (0.2, 0))
    targets, wanted = first(own.images, own.style), own.style.mean(dim=0, keepdim=True)
    for _ in range(_SETTLING_ROUNDS):
        wanted = _normalised_style(first, wanted)

    def draw(batch: int) -> TranslationBatch:
        a, b = torch.randint(count, (2, batch), device=run.device)
        return TranslationBatch(
            Styled(sources.images[a], sources.style[a]), targets[b], Styled(own.images[b], own.style[b])
        )

    gan = NormalisingCycleGan(NormaliseRecipe(stage=stage, schedule=schedule), draw, wanted[0]).to(run.device)
    gan.network.load_state_dict(first.state_dict())
    before = gan.distance(own.style).item()
    fit(gan, schedule, run, stage.name)
    save_network(gan.network, run.out, stage, "float32")
    return [round(255 * distance, 2) for distance in (before, gan.distance(own.style).item())]


def _swatches(examples: Sequence[Example], count: int, strength: float, run: Run) -> tuple[Styled, Tensor]:
    """Crops of tissue, restained together with their images' colour statistics; and the same crops untouched."""
    group_sizes = Counter((example.source.folder, example.listed.domain) for example in examples)
    weights = [group_sizes[example.source.folder, example.listed.domain] ** -0.5 for example in examples]
    wanted = Counter(pick(torch.tensor(weights), count).tolist())

    def cut(index: int) -> list[np.ndarray]:
        image, random = examples[index].open(), np.random.default_rng([run.seed, index])
        tissue = find_tissue(image)
        if not len(tissue.colours):
            return []
        centres = (random.choice(np.argwhere(tissue.mask), wanted[index])[:, ::-1] + 0.5) * tissue.cell_px
        crops = (Resampled(image, _MPP).read_around(centre, _SIDE).reshape(-1, 3) for centre in centres)
        return [np.concatenate([crop, random.choice(tissue.colours, _COLOURS)]) for crop in crops]

    swatches = [swatch for cuts in parallel_map(cut, sorted(wanted), "Sampling colours") for swatch in cuts]
    if not swatches:
        raise TrainingError(f"{examples[0].listed.row.path}: the train images show no H&E tissue")
    plain = torch.from_numpy(np.resize(swatches, (count, _SIDE**2 + _COLOURS, 3))).mT[..., None] / 255
    restained = restain(plain, strength)
    colours = (restained[:, :, _SIDE**2 :, 0].mT * 255).round().byte().numpy()
    style = torch.from_numpy(np.stack([colour_statistics(sample) for sample in colours]))

    def crops(rows: Tensor) -> Tensor:
        return rows[:, :, : _SIDE**2].reshape(count, 3, _SIDE, _SIDE).to(run.device)

    return Styled(crops(restained), style.to(run.device)), crops(plain)
