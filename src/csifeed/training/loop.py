"""Gradient descent that fits its schedule to a budget and keeps the best validated weights."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from csifeed.tensors import seeded
from csifeed.training import processes
from csifeed.training.checkpoint import Checkpoint, FitState
from csifeed.training.curve import LearningCurve
from csifeed.training.muon import Muon
from csifeed.training.progress import progress_bar
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

Loss = Callable[[Tensor, torch.Generator], Tensor]
Optimizer = Literal["adam", "muon"]


def cosine(progress: float) -> float:
    """A short warm-up, then half a cosine."""
    return min(1.0, 0.05 + progress / 0.02) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Recipe:
    """`steps` applies when the budget names neither steps nor minutes."""

    steps: int
    batch_size: int
    learning_rate: float
    schedule: Callable[[float], float] = cosine
    weight_decay: float = 0.0
    validations: int = 25
    optimizer: Optimizer = "adam"


def optimize(
    model: nn.Module,
    loss: Loss,
    training: Tensor,
    validation: Tensor,
    recipe: Recipe,
    run: TrainingRun,
    title: str,
    parameters: Iterable[Any] | None = None,
    validation_loss: Loss | None = None,
    error_db: Loss | None = None,
) -> float:
    """Minimise `loss(batch, generator)`, and return the best validation loss.

    The model ends in evaluation mode with the weights of that best validation, which may be the
    ones that it started with. `title` names the stage, and must be unique within one fit. With
    `error_db`, its validation values join `run.curves`.
    """
    optimizer = (Muon if recipe.optimizer == "muon" else torch.optim.AdamW)(
        model.parameters() if parameters is None else parameters,
        lr=recipe.learning_rate,
        betas=(0.9, 0.99),
        weight_decay=recipe.weight_decay,
        fused=True,
    )
    peaks = [group["lr"] for group in optimizer.param_groups]
    trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    processes.copy_from_first(model.state_dict().values())
    state = FitState(model, optimizer, seeded(run.seed, 1, processes.process_number()))
    checkpoint = Checkpoint(run.checkpoints, title)

    def validate() -> float:
        started = time.monotonic()
        value = _mean_loss(model, validation_loss or loss, validation, recipe, run)
        if value < state.best_loss or not state.best_weights:
            state.best_loss = value if math.isfinite(value) else math.inf
            state.best_weights = copy.deepcopy(model.state_dict())
        if error_db is not None:
            same = error_db == validation_loss
            error = value if same else _mean_loss(model, error_db, validation, recipe, run)
            state.errors_db += [(state.step, error)] * math.isfinite(error)
        log.debug("%s: step %d, validation loss %.5g", title, state.step, value)
        return time.monotonic() - started

    resumed = checkpoint.restore(state)
    if resumed:
        log.info("%s: going on from step %d", title, state.step)
    validation_seconds = 0.0 if resumed else validate()
    fraction_done = _clock(state, recipe, run, reserve=1.5 * validation_seconds)
    begun = time.monotonic() - state.seconds
    with progress_bar(title) as advance:
        while (progress := processes.agreed(fraction_done())) < 1:
            # Validations crowd at the start, where a small data set has its best point.
            if (due := int(recipe.validations * math.sqrt(progress))) > state.validations:
                state.validations = due
                validate()
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * recipe.schedule(progress)
            shape = (processes.share(recipe.batch_size),)
            batch = training[torch.randint(len(training), shape, generator=state.generator)]
            optimizer.zero_grad()
            model.train()
            loss(batch.to(run.device), state.generator).backward()
            processes.average_gradients(trained)
            if nn.utils.clip_grad_norm_(trained, 1.0, foreach=True).isfinite():
                optimizer.step()
            state.step, state.progress = state.step + 1, progress
            state.seconds = time.monotonic() - begun
            checkpoint.save(state)
            advance(progress)
    if state.step:
        validate()
    state.progress = 1.0
    checkpoint.save(state, now=True)
    optimizer.zero_grad()
    model.load_state_dict(state.best_weights)
    processes.copy_from_first(model.state_dict().values())
    model.eval()
    if state.step and state.errors_db:
        steps, errors = zip(*dict(state.errors_db).items(), strict=True)
        curve = LearningCurve(
            stage=title,
            steps=steps,
            errors_db=errors,
            seconds=state.seconds,
            usual_steps=recipe.steps,
        )
        run.curves.append(curve)
    return state.best_loss


def _clock(
    state: FitState, recipe: Recipe, run: TrainingRun, reserve: float
) -> Callable[[], float]:
    """A function that gives the fraction of the budget that is spent."""
    started, before = time.monotonic(), state.progress
    steps = recipe.steps if run.steps is None and run.deadline is None else run.steps

    def fraction() -> float:
        by_steps = 0.0 if steps is None else state.step / steps if steps else 1.0
        if run.deadline is None:
            return by_steps
        available = run.deadline - reserve - started
        return max(
            by_steps, before + (time.monotonic() - started) / available if available > 0 else 1
        )

    return fraction


@torch.no_grad()
def _mean_loss(
    model: nn.Module, loss: Loss, data: Tensor, recipe: Recipe, run: TrainingRun
) -> float:
    model.eval()
    generator = seeded(run.seed, 2)  # the same noise at every validation
    batches = data.split(4 * recipe.batch_size)
    return sum(loss(b.to(run.device), generator).item() * len(b) for b in batches) / len(data)
