"""Muon (Jordan et al., 2024): momentum whose singular values are all set to about 1."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from csifeed.training.precision import has_bfloat16

MOMENTUM = 0.95
LEAST_SIDE = 16
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.7750, 2.0315), 3
# A step then has the root mean square of Adam's, so both take one learning rate (Liu et al., 2025).
ADAM_RMS = 0.2


class Muon(torch.optim.AdamW):
    """Muon for weight matrices, and AdamW for all else.

    `torch.optim.Muon` takes matrices alone, one at a time, and in bfloat16 on any processor.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and _is_matrix(weight):
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                steps = orthogonalized(torch.stack([self._ahead(w).flatten(1) for w in weights]))
                size = group["lr"] * ADAM_RMS * math.sqrt(max(steps.shape[1:]))
                for weight, step in zip(weights, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(step.reshape(weight.shape), alpha=size)
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _ahead(self, weight: Any) -> Tensor:
        """Nesterov's momentum."""
        state = self.state[weight]
        if not state:  # AdamW's loader expects a step in every state
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return weight.grad.lerp_(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)


def _is_matrix(weight: Tensor) -> bool:
    return min(len(weight), weight[0].numel()) >= LEAST_SIDE and not weight.is_complex()


def orthogonalized(matrices: Tensor) -> Tensor:
    """`[matrix, row, column]` with the same singular vectors, and values from about 0.7 to 1.2.

    Values below a fiftieth of the whole norm stay smaller. More iterations would lift them too, but
    on a CPU five take longer than the gradient.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalized(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-20)
    x = x.to(torch.bfloat16 if has_bfloat16(x.device.type) else x.dtype).contiguous()
    a, b, c = NEWTON_SCHULZ
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
