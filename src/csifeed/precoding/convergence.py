"""Iterating a batch of precoding problems until each has converged."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# (precoders, *problem) -> the next precoders, and the rates of the present ones.
Step = Callable[..., tuple[Tensor, Tensor]]

CHECK_EVERY = 4


def iterate(
    step: Step, start: Tensor, problem: Sequence[Tensor], iterations: int, tolerance: float
) -> tuple[Tensor, Tensor]:
    """The best precoders `[batch, ., .]` that were reached, and their rates.

    A problem leaves the batch once its steps raise the rate by less than the fraction `tolerance`.
    """
    active = torch.arange(len(start), device=start.device)
    following, rate = step(start, *problem)
    best, best_rate = start.clone(), rate.detach().clone()
    for done in range(0, iterations, CHECK_EVERY):
        for _ in range(min(CHECK_EVERY, iterations - done)):
            present = following
            following, rate = step(present, *problem)
        rate = rate.detach()
        gain = rate - best_rate[active]
        best[active[gain > 0]], best_rate[active[gain > 0]] = present[gain > 0], rate[gain > 0]
        rising = gain > CHECK_EVERY * tolerance * rate
        if not rising.any():
            break
        if not rising.all():
            active, following, *problem = (x[rising] for x in (active, following, *problem))
    return best, best_rate
