"""The rows of a link to one report and back, with or without memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from csifeed.array import Array
from csifeed.channels.layout import Layout
from csifeed.coding.entropy import Reader, Writer, finished, fitted_reports, integer_counts
from csifeed.coding.tables import Table
from csifeed.links.coder import Decoded, Memory
from csifeed.links.joint.beam import SharedBeam
from csifeed.links.joint.goals import ChannelGoal, LayerGoal
from csifeed.links.joint.stack import Proposal, Stack
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.fit.calibration import Tally
from csifeed.schemes.mixtures.taps.message import rows_of
from csifeed.schemes.mixtures.taps.structure import TapStructure
from csifeed.tensors import TINY, energy

# What the last report was: there was none, the first one, a later fresh one, or an update.
COLD, FIRST, FRESH, UPDATE = range(4)
# After each, the odds of a fresh report and of an update. They are fixed, so that a model serves
# speeds that it has not seen.
KIND_ODDS = ((2**24, 0), (1, 2), (3, 1), (1, 15))
EMPTY_ROW_BITS = 8  # no row's empty message is longer
HEAD_BITS = 3  # a report's kind, and the range coder's rounding


@dataclass(frozen=True)
class Tallies:
    """Where a fit gathers what the reports of both kinds hold."""

    fresh: Sequence[Tally] | None
    update: Sequence[Tally] | None
    factors: list[Tensor]


class JointCoder(nn.Module):
    """A report holds its kind, a beam or a factor on the last rows, and then each row's taps."""

    def __init__(self, layout: Layout, rows: int, structure: TapStructure, memory: bool) -> None:
        super().__init__()
        layers = layout.kind == "eigenvector"
        self.goal, self.shape = LayerGoal() if layers else ChannelGoal(), (rows, *layout.shape)
        self.beam = SharedBeam(layout.array)
        self.kind, self.factor = Table(len(KIND_ODDS), 2), Table(1, len(self.goal.factors))
        self.kind.counts = integer_counts(torch.tensor(KIND_ODDS))

        def stack(pinned: bool) -> Stack:
            coders = [
                TapCoder(layout.array, layout.subcarriers, structure, pinned) for _ in range(rows)
            ]
            return Stack(coders, self.goal)

        self.fresh, self.update = stack(layers), stack(False) if memory else None
        first, *others = self.coders
        for coder in others:
            coder.syntax.borrow(first.syntax.components)

    @property
    def coders(self) -> list[TapCoder]:
        return self.fresh.coders + (self.update.coders if self.update else [])

    def cold_memory(self, links: int) -> Memory:
        if self.update is None:
            return {}
        none = torch.zeros(links, dtype=torch.long, device=self.kind.counts.device)
        rows = none.new_zeros(links, *self.shape, dtype=torch.complex64)
        return {"rows": rows, "beams": none, "kinds": none + COLD}

    def encode(
        self, rows: Tensor, bits: int, memory: Memory, tallies: Tallies | None = None
    ) -> Tensor:
        def write(links: Tensor, margin: float) -> tuple[Tensor, Tensor]:
            known = {name: tensor[links] for name, tensor in memory.items()}
            return finished(self._written(rows[links], bits, known, margin, tallies), bits)

        return fitted_reports(write, len(rows), bits).to(rows.device)

    def _written(
        self, rows: Tensor, bits: int, memory: Memory, margin: float, tallies: Tallies | None
    ) -> list[Writer]:
        kinds = memory.get("kinds", torch.full((len(rows),), COLD, device=rows.device))
        available = bits - margin - self.kind.lengths[kinds]
        beams = self.beam.choose(
            self.goal.leading(rows), bits - HEAD_BITS - EMPTY_ROW_BITS * self.shape[0]
        )
        fresh = self.fresh.propose(
            rows * self.beam.phases(beams).conj(),
            None,
            bits,
            available[:, 0] - self.beam.table.lengths[0, beams],
            tallies.fresh if tallies else None,
        )
        writers = [Writer() for _ in rows]
        updated, warm = torch.zeros_like(kinds, dtype=torch.bool), (kinds != COLD).nonzero()[:, 0]
        if self.update is not None and len(warm):
            known = {name: tensor[warm] for name, tensor in memory.items()}
            factors, update, fits = self._updates(
                rows[warm], bits, known, available[warm, 1], tallies
            )
            better = fits & (update.quality > fresh.quality[warm])
            updated[warm] = better
            for link in warm.tolist():
                writers[link].put(int(updated[link]), self.kind.models[int(kinds[link])])
            own = _selected(writers, updated)
            _put(own, factors[better], self.factor)
            self.update.put(own, [rows_of(x, better) for x in update.messages], bits)
        own = _selected(writers, ~updated)
        _put(own, beams[~updated], self.beam.table)
        self.fresh.put(own, [rows_of(x, ~updated) for x in fresh.messages], bits)
        return writers

    def _updates(
        self, rows: Tensor, bits: int, memory: Memory, available: Tensor, tallies: Tallies | None
    ) -> tuple[Tensor, Proposal, Tensor]:
        """The factors on the last rows, the differences, and whether they fit the report."""
        assert self.update is not None
        last, turn = memory["rows"], self.beam.phases(memory["beams"]).conj()
        best = (last.conj() * rows).sum((1, 2, 3)) / energy(last, (1, 2, 3)).clamp_min(TINY)
        choices = self.goal.factors.to(rows.device)
        factors = (best[:, None] - choices).abs().argmin(1)
        available = available - self.factor.lengths[0, factors]
        last = last * choices[factors].view(-1, 1, 1, 1) * turn
        update = self.update.propose(
            rows * turn, last, bits, available, tallies.update if tallies else None
        )
        if tallies is not None:
            tallies.factors.append(factors)
        return factors, update, available >= EMPTY_ROW_BITS * self.shape[0]

    def decode(self, report: Tensor, memory: Memory) -> Decoded:
        readers, bits = [Reader(row) for row in report.cpu().numpy()], report.shape[1]
        kinds = memory.get("kinds", torch.full((len(report),), COLD, device=report.device))
        flags = [
            kind != COLD and r.get(self.kind.models[kind])
            for r, kind in zip(readers, kinds.tolist(), strict=True)
        ]
        updated = torch.tensor(flags, dtype=torch.bool, device=report.device)
        beams = memory.get("beams", kinds).clone()
        mean = torch.empty(len(report), *self.shape, dtype=torch.complex64, device=report.device)
        remembered, parts = torch.empty_like(mean), []
        for stack, links in ((self.fresh, ~updated), (self.update, updated)):
            if stack is None or not (own := _selected(readers, links)):
                continue
            last = None
            if stack is self.fresh:
                beams[links] = _get(own, self.beam.table)
            else:
                factors = self.goal.factors.to(mean)[_get(own, self.factor)].view(-1, 1, 1, 1)
                last = memory["rows"][links] * factors * self.beam.phases(beams[links]).conj()
            mean[links], covariance, remembered[links] = stack.get(own, last, bits)
            parts.append((links, covariance))
        phases = self.beam.phases(beams)

        def turned_back(subcarrier: int) -> Tensor:
            matrices = mean.new_empty(*mean.shape[:3], mean.shape[2])
            for links, covariance in parts:
                matrices[links] = covariance(subcarrier)
            return matrices * (phases * phases.mH)

        following = torch.where(updated, UPDATE, torch.where(kinds == COLD, FIRST, FRESH))
        after = {"rows": remembered * phases, "beams": beams, "kinds": following}
        return Decoded(mean * phases, turned_back, after if memory else {})


def fewest_bits(array: Array, rows: int) -> int:
    """Those of the likeliest beam and of empty rows, and never fewer than 24."""
    beams = SharedBeam(array).table.counts.shape[1]
    return max(24, HEAD_BITS + beams.bit_length() + EMPTY_ROW_BITS * rows)


def _selected(items: list, mask: Tensor) -> list:
    return [item for item, chosen in zip(items, mask.tolist(), strict=True) if chosen]


def _put(writers: Sequence[Writer], symbols: Tensor, table: Table) -> None:
    for writer, symbol in zip(writers, symbols.tolist(), strict=True):
        writer.put(symbol, table.models[0])


def _get(readers: Sequence[Reader], table: Table) -> Tensor:
    return torch.tensor(
        [reader.get(table.models[0]) for reader in readers], device=table.counts.device
    )
