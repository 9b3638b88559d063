"""Scalar quantisers, given as ascending levels."""

import torch
from torch import Tensor


def nearest(values: Tensor, levels: Tensor) -> Tensor:
    """The index of the nearest level.

    `levels` is one ascending list, or `[..., level]` with a list for each row of `values`.
    """
    thresholds = (levels[..., 1:] + levels[..., :-1]) / 2
    if torch.compiler.is_exporting():  # ONNX has no binary search
        return (values[..., None] > thresholds.unsqueeze(-2)).sum(-1)
    return torch.searchsorted(thresholds, values.contiguous())


def gaussian_quantiles(count: int) -> Tensor:
    """Levels that are equally likely under N(0, 1)."""
    return torch.special.ndtri((torch.arange(count) + 0.5) / count)


def lloyd(values: Tensor, count: int, iterations: int = 30) -> Tensor:
    """Levels `[row, count]` of least squared error for each row of `values` `[row, sample]`."""
    ordered = values.double().contiguous().sort().values
    sums = torch.nn.functional.pad(ordered.cumsum(-1), (1, 0))
    # Start from the high-resolution optimum: a level density that follows the pdf's cube root.
    knots = ordered[:, torch.linspace(0, values.shape[1] - 1, 257).long()]
    mass = torch.nn.functional.pad(knots.diff().pow(2 / 3).cumsum(-1), (1, 0))
    wanted = mass[:, -1:] * (torch.arange(count, device=values.device) + 0.5) / count
    cell = (torch.searchsorted(mass, wanted) - 1).clamp(0, 255)
    within = ((wanted - mass.gather(1, cell)) / mass.diff().gather(1, cell)).nan_to_num(0)
    levels = knots.gather(1, cell) + within * knots.diff().gather(1, cell)
    for _ in range(iterations):
        inner = torch.searchsorted(ordered, (levels[:, 1:] + levels[:, :-1]) / 2)
        edges = torch.nn.functional.pad(inner, (1, 1))
        edges[:, -1] = values.shape[1]
        members = edges.diff()
        levels = torch.where(members > 0, sums.gather(1, edges).diff() / members, levels)
        levels = levels.sort().values
    return levels.to(values.dtype)


def log_levels(norms: Tensor, count: int) -> Tensor:
    """Levels for positive `norms` `[sample]`, of least squared error in their logarithm."""
    return lloyd(norms.clamp_min(1e-20).log()[None], count)[0].exp()


def even_log_levels(low: float, high: float, count: int) -> Tensor:
    """The centres of `count` equal cells between the logarithms `low` and `high`."""
    return (low + (high - low) * (torch.arange(count, dtype=torch.float64) + 0.5) / count).exp()


def nearest_log(norms: Tensor, levels: Tensor) -> Tensor:
    """The index of the level that is nearest in ratio."""
    return nearest(norms.log(), levels.log())
