"""Period by period, what the terminals report and what the base station then knows."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from csifeed.cell.quality import best_ranks, indicated, indicators, widths
from csifeed.channels.eigenvectors import layers_of
from csifeed.channels.layout import LinkLayout
from csifeed.estimation.pilots import add_noise
from csifeed.links import steps
from csifeed.links.feedback import Feedback
from csifeed.links.rows import estimated
from csifeed.links.state import State


@dataclass(frozen=True)
class Knowledge:
    """Layers times the roots of their gains over the noise. Past a link's rank they are zero."""

    mean: Tensor  # [link, subband, layer, antenna]
    covariance: Tensor  # [link, subband, layer, antenna, antenna]
    ranks: Tensor  # [link]
    bits: Tensor  # [link]: what was sent in this period


def perfect_knowledge(h: Tensor, sinrs: Tensor, layout: LinkLayout, allowed: Tensor) -> Knowledge:
    layers, gains = layers_of(h, layout.subband, int(allowed[-1]))
    gains = gains * sinrs[:, None, None]
    ranks = best_ranks(gains, allowed)
    gains = gains * (torch.arange(gains.shape[1]) < ranks[:, None])[..., None]
    mean = (layers * gains.sqrt()[:, :, None]).permute(0, 3, 1, 2)
    return Knowledge(mean, mean.new_zeros(*mean.shape, mean.shape[3]), ranks, 0 * ranks)


class Uplink:
    """Both ends of some links. Each rank has its own model, and each model its own memory."""

    def __init__(self, models: Sequence[Feedback], lengths: Sequence[int], sinrs: Tensor) -> None:
        """`models` ascend in rank."""
        self.models, self.lengths, self.sinrs = models, lengths, sinrs
        self.allowed = torch.tensor([model.rank for model in models])
        links, cpu, self.layout = len(sinrs), sinrs.device, models[0].layout
        self.history: Tensor | None = None
        self.terminals = [steps.cold_terminal(m.coder, links, cpu) for m in models]
        self.arrived = torch.ones(len(models), links, dtype=torch.bool)  # each rank's last report
        self.stations = [
            steps.cold_station(m.coder, links, n, cpu) for m, n in zip(models, lengths, strict=True)
        ]
        size = sum(widths(len(models), self.layout.subbands))
        self.quality = torch.zeros(links, size, dtype=torch.bool)  # the last that arrived

    def step(self, h: Tensor, arrives: Tensor, generator: torch.Generator) -> Knowledge:
        """For one period's channels `[link, receiver, antenna, subcarrier]`."""
        layout, noise, top = self.layout, 1 / self.sinrs, self.models[-1]
        y = add_noise(h, noise.view(-1, 1, 1, 1), generator)
        estimate, self.history = estimated(y, self.history, noise, layout, top.link)
        layers, gains = layers_of(estimate, layout.subband, top.rank)
        ranks, quality = indicators(gains * self.sinrs[:, None, None], self.allowed)
        sent, reports = torch.full_like(ranks, quality.shape[1]), []
        for index, (model, bits) in enumerate(zip(self.models, self.lengths, strict=True)):
            reports.append(torch.zeros(len(h), bits, dtype=torch.bool))
            if len(own := (ranks == model.rank).nonzero()[:, 0]):
                rows = layers[own, : model.rank] * layout.array.antennas**0.5
                state = _rows(self.terminals[index], own)
                reports[index][own], state = steps.send(
                    model.coder, rows, state, bits, self.arrived[index, own]
                )
                _set_rows(self.terminals[index], own, state)
                self.arrived[index, own] = arrives[own]
                sent[own] += model.used_bits(bits)
        return self._received(quality, reports, arrives, sent)

    def _received(
        self, quality: Tensor, reports: Sequence[Tensor], arrives: Tensor, sent: Tensor
    ) -> Knowledge:
        """From the bits alone. The estimator's SNR is also read from the CQI."""
        self.quality = quality.where(arrives[:, None], self.quality)
        antennas, subbands = self.layout.of_layers.shape
        ranks, gains = indicated(self.quality, self.allowed, subbands)
        # A layer's gain is about the SINR of a port, times the ports.
        snrs_db = 10 * (gains.mean(1) / antennas).log10()
        shape = len(ranks), subbands, int(self.allowed[-1]), antennas
        mean = torch.zeros(shape, dtype=torch.complex64)
        covariance = mean.new_zeros(*shape, antennas)
        for model, report, station in zip(self.models, reports, self.stations, strict=True):
            if len(own := (ranks == model.rank).nonzero()[:, 0]):
                layers, errors, state = steps.receive(
                    model.coder,
                    model.accuracy,
                    report[own],
                    _rows(station, own),
                    snrs_db[own],
                    arrives[own],
                )
                _set_rows(station, own, state)
                mean[own, :, : model.rank] = layers.permute(0, 3, 1, 2)
                for subband in range(subbands):
                    covariance[own, subband, : model.rank] = errors(subband)
        scale = (gains / antennas)[..., None, None]
        return Knowledge(mean * scale.sqrt(), covariance.mul_(scale[..., None]), ranks, sent)


def _rows(state: State, links: Tensor) -> State:
    return {name: tensor[links] for name, tensor in state.items()}


def _set_rows(state: State, links: Tensor, rows: State) -> None:
    for name, tensor in rows.items():
        state[name][links] = tensor
