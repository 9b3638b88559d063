"""Schemes for channels, on links: each layer coded apart, or a codebook at its own rank."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.coder import Decoded, Memory, RowCoder
from csifeed.links.rows import sampled_rows, spread_slots
from csifeed.links.settings import LinkSettings
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.factory import empty_model, fit_scheme
from csifeed.schemes.model import Cost
from csifeed.schemes.nr.ports import EXAMPLES, HIGHEST_RANK, Codebook
from csifeed.training.run import TrainingRun

MOST_LINKS = 100_000


def training_rows(links: Links, link: LinkSettings) -> Channels:
    part, found = sampled_rows(links, link, spread_slots(links.layout), MOST_LINKS)
    return part.as_rows(found, link.row_layout(links.layout))


class SchemeCoder(RowCoder):
    def __init__(self, scheme: Scheme, link: LinkSettings, rows: int) -> None:
        super().__init__()
        self.scheme, self.rows = scheme, rows
        scheme.trained_on = scheme.trained_on[:0]  # the feedback knows its training links
        self.name, self.label, self.rates = scheme.name, scheme.label, scheme.rates
        self.settings, self.structure = scheme.settings, scheme.structure
        self.up_to = "subband-scale" if link.target == "layers" else scheme.up_to

    @classmethod
    def empty(
        cls, layout: LinkLayout, link: LinkSettings, header: Mapping[str, Any], what: str
    ) -> Self:
        described = {**header, "layout": link.row_layout(layout).model_dump()}
        return cls(empty_model(described, what), link, link.rows(layout))


class Apart(SchemeCoder):
    """One model serves all rows, and each row gets an equal share of the bits."""

    def __init__(self, scheme: Scheme, link: LinkSettings, rows: int) -> None:
        super().__init__(scheme, link, rows)
        self.rates = link.bits or tuple(rows * rate for rate in scheme.rates)

    @classmethod
    def fit(
        cls,
        family: type[Scheme],
        settings: Settings,
        link: LinkSettings,
        training: Links,
        validation: Links,
        run: TrainingRun,
    ) -> Self:
        rows = link.rows(training.layout)
        if min(link.bits, default=rows) < rows:
            raise CsifeedError(f"{link.bits[0]} bits cannot be shared among {rows} layers")
        settings = settings.replace(bits=tuple(sorted({bits // rows for bits in link.bits})))
        seen, held_back = (training_rows(links, link) for links in (training, validation))
        return cls(fit_scheme(family, settings, seen, held_back, run), link, rows)

    def encode(self, rows: Tensor, bits: int, memory: Memory) -> Tensor:
        observation = self.scheme.observe(rows.flatten(0, 1), check_level=False)
        return self.scheme.encode(observation, bits // self.rows, check_level=False).view(
            len(rows), -1
        )

    def decode(self, report: Tensor, memory: Memory) -> Decoded:
        share, shape = report.shape[1] // self.rows, (len(report), self.rows)
        belief = self.scheme.decode(report[:, : share * self.rows].reshape(-1, share))

        def covariance(subcarrier: int) -> Tensor:
            return belief.covariance(subcarrier).unflatten(0, shape)

        return Decoded(
            belief.mean.unflatten(0, shape), covariance if belief.has_covariance else None, {}
        )

    def used_bits(self, bits: int) -> int:
        return self.rows * self.scheme.used_bits(bits // self.rows)

    def cost(self, bits: int) -> Cost | None:
        one = self.scheme.cost(bits // self.rows)
        return one and replace(
            one,
            terminal_multiply_adds=self.rows * one.terminal_multiply_adds,
            station_multiply_adds=self.rows * one.station_multiply_adds,
        )


class Standard(SchemeCoder):
    """An NR codebook, whose layers share their beams and their coefficients."""

    scheme: Codebook

    @classmethod
    def fit(
        cls,
        family: type[Codebook],
        settings: Settings,
        link: LinkSettings,
        training: Links,
        validation: Links,
        run: TrainingRun,
    ) -> Self:
        if link.target != "layers" or link.rank > HIGHEST_RANK:
            raise CsifeedError(f"{family.name} reports 1 to {HIGHEST_RANK} layers, and no channel")

        def examples() -> Tensor:
            return sampled_rows(validation, link, [0], EXAMPLES)[1][:, 0]

        scheme = family.for_layers(training.layout.of_layers, settings, link.rank, examples)
        return cls(scheme, link, link.rank)

    def encode(self, rows: Tensor, bits: int, memory: Memory) -> Tensor:
        return self.scheme.encode_layers(rows, bits)

    def decode(self, report: Tensor, memory: Memory) -> Decoded:
        return Decoded(self.scheme.decode_layers(report), None, {})

    def used_bits(self, bits: int) -> int:
        return self.scheme.used_bits(bits)
