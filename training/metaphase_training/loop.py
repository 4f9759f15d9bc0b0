"""The one training loop: seeded, checkpointed, and averaged."""

import logging
import math
import time
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from metaphase.errors import reported_as
from metaphase.files import staged_file
from metaphase.progress import track
from metaphase_training.errors import TrainingError
from metaphase_training.recipe import Schedule

log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1
_WARM_UP_SHARE = 0.05
_AVERAGED_SHARE = 0.1
_REPORTS = 10


@dataclass(frozen=True)
class Run:
    out: Path
    seed: int
    device: torch.device
    checkpoint_seconds: float = 60

    @property
    def checkpoints(self) -> Path:
        return self.out / "checkpoints"

    def mixed_precision(self) -> torch.autocast:
        """bfloat16 where the hardware has it; emulated, it is slower than float32."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.cpu._is_avx512_bf16_supported()
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)


class Objective(nn.Module):
    """What to minimise. Everything that changes during training must be in its `state_dict`."""

    network: nn.Module
    betas = (0.9, 0.99)
    largest_batch = math.inf  # that fits in memory; a larger one is taken in parts

    def before_step(self, step: int) -> None:
        """A chance to change what is drawn."""

    def loss(self, batch: int) -> Tensor:
        """Draw a batch with torch's random numbers, and return its loss."""
        raise NotImplementedError

    def validate(self, network: nn.Module) -> float | None:
        """A score on val, higher for better, to select the model by. Without one, the last is kept."""
        return None


class _Selected(nn.Module):
    """The best averaged network so far."""

    score: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network)
        self.register_buffer("score", torch.tensor(-math.inf))

    def offer(self, network: nn.Module, score: float | None) -> None:
        if score is None or score >= self.score:
            self.network.load_state_dict(network.state_dict())
            self.score.fill_(-math.inf if score is None else score)


def fit(objective: Objective, schedule: Schedule, run: Run, name: str) -> None:
    """Train, or go on from checkpoint `name`. `objective.network` ends as its best running average."""
    objective.to(run.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    decay = 1 - 1 / max(1, _AVERAGED_SHARE * schedule.steps)
    average = AveragedModel(objective.network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimiser = _optimiser(objective, schedule)
    path = run.checkpoints / f"{name}.pt"
    selected = _Selected(objective.network)
    parts = {"objective": objective, "average": average, "selected": selected, "optimiser": optimiser}
    first = _restore(path, parts) if path.exists() else 0
    if first:
        log.info("%s: resuming after step %d of %d", name, first, schedule.steps)

    saved_at, losses = time.monotonic(), []
    for step in track(range(first, schedule.steps), f"Training: {name}", schedule.steps - first):
        # Each step has its own seed, so a resumed run draws what an unbroken one would.
        torch.manual_seed(run.seed * 1_000_003 + step)
        for group in optimiser.param_groups:
            group["lr"] = schedule.learning_rate * _rate(step, schedule.steps)
        objective.before_step(step)
        optimiser.zero_grad()
        loss = _backpropagate(objective, schedule.batch)
        nn.utils.clip_grad_norm_(objective.parameters(), 5.0)
        optimiser.step()
        average.update_parameters(objective.network)
        losses.append(loss)

        done = step + 1
        report = done == schedule.steps or done % math.ceil(schedule.steps / _REPORTS) == 0
        checkpoint = done == schedule.steps or time.monotonic() - saved_at > run.checkpoint_seconds
        if (report or checkpoint) and not loss.isfinite():
            raise TrainingError(f"{name}: the loss is not finite at step {done}; lower the learning rate")
        if report:
            selected.offer(average.module, score := objective.validate(average.module.eval()))
            scored = "" if score is None else f", val {score:.4f}"
            log.info("%s: step %d of %d, loss %.4f%s", name, done, schedule.steps, torch.stack(losses).mean(), scored)
            losses.clear()
        if checkpoint:
            state = {key: part.state_dict() for key, part in parts.items()}  # type: ignore[attr-defined]
            with staged_file(path) as staged:
                torch.save({"format_version": CHECKPOINT_VERSION, "steps_done": done, **state}, staged)
            saved_at = time.monotonic()
    objective.network.load_state_dict(selected.network.state_dict())
    objective.eval()


def _backpropagate(objective: Objective, batch: int) -> Tensor:
    parts = max(1, math.ceil(batch / objective.largest_batch))
    losses = []
    for _ in range(parts):
        loss = objective.loss(math.ceil(batch / parts)) / parts
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def _optimiser(objective: Objective, schedule: Schedule) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in objective.parameters() if p.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [p for p in objective.parameters() if p.ndim <= 1], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, betas=objective.betas, fused=next(objective.parameters()).is_cuda or None)


def _rate(step: int, steps: int) -> float:
    return min(1, (step + 1) / (_WARM_UP_SHARE * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _restore(path: Path, parts: dict) -> int:
    with reported_as(TrainingError, f"{path}: cannot be resumed"):
        state = torch.load(path, map_location="cpu", weights_only=True)
        for key, part in parts.items():
            part.load_state_dict(state[key])
        return state["steps_done"]


def round_starts(steps: int, rounds: int) -> set[int]:
    """The steps that divide training into `rounds` + 1 equal parts."""
    return {steps * (index + 1) // (rounds + 1) for index in range(rounds)}
