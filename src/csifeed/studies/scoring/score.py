"""One scheme under one condition: its metrics on each block of test channels."""

from typing import Any

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.precoding.registry import Precoder, precoder_for
from csifeed.studies.scoring.channel_trial import channel_trial
from csifeed.studies.scoring.condition import BEST, CANDIDATES, GRAPH, Condition, Score
from csifeed.studies.scoring.link_trial import link_trial
from csifeed.studies.scoring.sampling import deal_blocks, draw_groups
from csifeed.tensors import rows_per_batch

BEST_LABEL = "best precoder"


def score(
    source: Any,
    test: Channels | Links,
    condition: Condition,
    device: torch.device,
) -> Score:
    """Score a scheme, estimates made elsewhere or, for None, perfect CSI."""
    user_blocks = deal_blocks(len(test), condition.users or 1, test.groups)
    # With few labels, blocks that hold enough users would be too few for the other metrics.
    blocks = user_blocks if test.groups is None else deal_blocks(len(test), 1, test.groups)
    if isinstance(test, Links):
        trial = link_trial(source, test, condition, device)
    else:
        trial = channel_trial(source, test, condition, device)
    means = {
        name: [values[rows].double().mean().item() for rows in blocks]
        for name, values in trial.metrics.items()
    }
    sizes = {name: [len(rows) for rows in blocks] for name in means}
    precoder = None
    if condition.users is not None:
        groups = draw_groups(
            user_blocks, condition.users, condition.groups, condition.seed, test.groups
        )
        size, members = rows_per_batch(condition.users * trial.entries, 2**22), torch.cat(groups)

        def sum_rates(precoder: Precoder) -> tuple[Tensor, Precoder]:
            rates = torch.empty(len(members), dtype=torch.float64)
            for rows, found in zip(members.split(size), rates.split(size), strict=True):
                found.copy_(trial.sum_rates(rows, precoder))
            return rates, precoder

        tried = map(sum_rates, _precoders(source, condition, trial.robust))
        rates, precoder = max(tried, key=lambda pair: pair[0].mean().item())
        parts = rates.split([len(part) for part in groups])
        means = {"sum_rate": [part.mean().item() for part in parts], **means}
        sizes["sum_rate"] = [len(rows) for rows in user_blocks]
    if not all(torch.tensor(values).isfinite().all() for values in means.values()):
        raise CsifeedError("the estimates hold NaN or infinite values")
    # One line may have another best precoder at each point.
    name = precoder and (BEST_LABEL if condition.precoder == BEST else precoder.name)
    return Score(precoder=name, block_sizes=sizes, block_means=means)


def _precoders(source: Any, condition: Condition, robust: bool) -> list[Precoder]:
    graph = getattr(source, "precoder", None)
    own = [] if graph is None else [Precoder.of(graph, GRAPH)]
    if condition.precoder == BEST:
        return [*own, *map(precoder_for, CANDIDATES)]
    if condition.precoder == GRAPH and not own:
        raise CsifeedError(
            "the precoder graph belongs to a VQ-VAE that was trained with graph=True"
        )
    if own and condition.precoder in (None, GRAPH):
        return own
    return [precoder_for(condition.precoder or ("statistical_wmmse" if robust else "wmmse"))]
