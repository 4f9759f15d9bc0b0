"""The one training loop: seeded, checkpointed, and averaged."""

import logging
import math
import time
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from metaphase.errors import reported_as
from metaphase.files import staged_file
from metaphase.progress import track
from metaphase_training.context import Run
from metaphase_training.errors import TrainingError
from metaphase_training.logs import Board
from metaphase_training.schema.common import Schedule

log = logging.getLogger(__name__)

CHECKPOINT_VERSION = 1
_WARM_UP_SHARE = 0.05
_AVERAGED_SHARE = 0.1
_LOGGED_STEPS = 20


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

    def pictures(self) -> Tensor | None:
        """Samples for the log, N × RGB × height × width, 0 to 1."""
        return None

    def optimiser(self, schedule: Schedule) -> torch.optim.Optimizer:
        groups = [
            {"params": [p for p in self.parameters() if p.ndim > 1], "weight_decay": schedule.weight_decay},
            {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0},
        ]
        return torch.optim.AdamW(groups, betas=self.betas, fused=next(self.parameters()).is_cuda or None)


class _Selected(nn.Module):
    """The best network so far."""

    score: Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = deepcopy(network)
        self.register_buffer("score", torch.tensor(-math.inf))

    def offer(self, network: nn.Module, score: float | None) -> bool:
        if taken := score is None or bool(score >= self.score):
            self.network.load_state_dict(network.state_dict())
            self.score.fill_(-math.inf if score is None else score)
        return taken


def fit(objective: Objective, schedule: Schedule, run: Run, name: str) -> None:
    """Train, or go on from checkpoint `name`. `objective.network` ends as its best running average."""
    objective.to(run.device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    decay = 1 - 1 / max(1, _AVERAGED_SHARE * schedule.steps * schedule.steadied)
    average = AveragedModel(objective.network, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
    optimiser = objective.optimiser(schedule)
    path = run.checkpoints / f"{name}.pt"
    selected = _Selected(objective.network)
    parts = {"objective": objective, "average": average, "selected": selected, "optimiser": optimiser}
    first, stale = _restore(path, parts) if path.exists() else (0, 0)
    if first:
        log.info("%s: resuming after step %d of %d", name, first, schedule.steps)

    saved_at, losses = time.monotonic(), []
    with closing(Board(None if run.rank else run.checkpoints / "logs" / name, first)) as board:
        for done in track(range(first + 1, schedule.steps + 1), f"Training: {name}", schedule.steps - first):
            if stale == schedule.patience:
                log.info("%s: stopped early, after step %d", name, done - 1)
                break
            losses.append(loss := _take_step(objective, optimiser, schedule, run, done - 1))
            average.update_parameters(objective.network)
            last = done == schedule.steps
            report = last or done % math.ceil(schedule.steps / schedule.validations) == 0
            if (report or done % _LOGGED_STEPS == 0) and not loss.isfinite():
                raise TrainingError(f"{name}: the loss is not finite at step {done}; lower the learning rate")
            if report or done % _LOGGED_STEPS == 0:
                board.scalars(done, loss=loss.item(), learning_rate=optimiser.param_groups[0]["lr"])
            if report:
                if (score := objective.validate(average.module.eval())) is not None:
                    score = run.mean(torch.tensor(score, dtype=torch.float64, device=run.device)).item()
                stale = 0 if selected.offer(average.module, score) else stale + 1
                scored = "" if score is None else f", val {score:.4f}"
                log.info(
                    "%s: step %d of %d, loss %.4f%s", name, done, schedule.steps, torch.stack(losses).mean(), scored
                )
                losses.clear()
                board.scalars(done, val=score)
                with torch.no_grad():
                    board.pictures(done, objective.pictures())
            due = last or stale == schedule.patience or time.monotonic() - saved_at > run.checkpoint_seconds
            if due and not run.rank and loss.isfinite():
                state = {key: part.state_dict() for key, part in parts.items()}  # type: ignore[attr-defined]
                with staged_file(path) as staged:
                    torch.save(
                        {"format_version": CHECKPOINT_VERSION, "steps_done": done, "stale": stale, **state}, staged
                    )
                saved_at = time.monotonic()
    objective.network.load_state_dict(selected.network.state_dict())
    objective.eval()
    run.wait_for_all()


def _take_step(
    objective: Objective, optimiser: torch.optim.Optimizer, schedule: Schedule, run: Run, step: int
) -> Tensor:
    # Each step has its own seed, so a resumed run draws what an unbroken one would.
    torch.manual_seed((run.seed * 1_000_003 + step) * run.processes + run.rank)
    for group in optimiser.param_groups:
        group["lr"] = schedule.learning_rate * _rate(step, schedule)
    objective.before_step(step)
    optimiser.zero_grad()
    loss = _backpropagate(objective, math.ceil(schedule.batch / run.processes))
    # Batch norms' statistics too, so that every process holds the same model and one checkpoint resumes them all.
    statistics = [
        buffer for name, buffer in objective.named_buffers() if name.endswith(("running_mean", "running_var"))
    ]
    run.average_in_place([loss, *statistics, *(p.grad for p in objective.parameters() if p.grad is not None)])
    if schedule.steadied:
        nn.utils.clip_grad_norm_(objective.parameters(), 5.0)
    optimiser.step()
    return loss


def _backpropagate(objective: Objective, batch: int) -> Tensor:
    parts = max(1, math.ceil(batch / objective.largest_batch))
    losses = []
    for _ in range(parts):
        loss = objective.loss(math.ceil(batch / parts)) / parts
        loss.backward()
        losses.append(loss.detach())
    return torch.stack(losses).sum()


def _rate(step: int, schedule: Schedule) -> float:
    steps, cosine = schedule.steps, schedule.decay == "cosine"
    rising = min(1, (step + 1) / (schedule.warm_up_steps or (_WARM_UP_SHARE * steps if cosine else 1)))
    if cosine:
        return rising * (1 + math.cos(math.pi * step / steps)) / 2
    return rising * (min(1, 2 * (1 - step / steps)) if schedule.decay == "second-half" else 1)


def _restore(path: Path, parts: dict) -> tuple[int, int]:
    """The steps done, and the validations since the best."""
    with reported_as(TrainingError, f"{path}: cannot be resumed"):
        state = torch.load(path, map_location="cpu", weights_only=True)
        for key, part in parts.items():
            part.load_state_dict(state[key])
        return state["steps_done"], state.get("stale", 0)


def round_starts(steps: int, rounds: int) -> set[int]:
    """The steps that divide training into `rounds` + 1 equal parts."""
    return {steps * (index + 1) // (rounds + 1) for index in range(rounds)}
