"""Fitting a coder's small tables and its error model to the reports that it really makes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from csifeed.coding.entropy import integer_counts
from csifeed.coding.entropy_quantizer import LOWEST
from csifeed.coding.tables import Table
from csifeed.schemes.mixtures.taps.coder import Attempt, TapCoder
from csifeed.schemes.mixtures.taps.eigenvectors import wrapped
from csifeed.schemes.mixtures.taps.fit.samples import Sample
from csifeed.schemes.mixtures.taps.message import LENGTH_CLASSES, LEVELS, length_class, steps_of
from csifeed.tensors import TINY, energy, identity_like, trace
from csifeed.training.run import TrainingRun

# At first the tables are uniform, and waste about so many bits. The first pass may overrun by that.
UNTRAINED_WASTE_BITS = 5.0
FEWEST_CHANNELS = 100  # for each class of length
# Fewer held-back channels than this say too little, and training channels join them.
FEWEST_HELD_BACK = 50
# Beside 2^24 in all: the least counts of any level, and the further ones of the empty report.
LEAST_LEVEL_COUNTS, EMPTY_REPORT_COUNTS = 2**13, 2**17
USUAL_MISMATCH = 0.15  # of the stated error, before any correction
# The quantiser's tables have converged long before so many values.
MOST_VALUES = 1_000_000


def calibrate(
    coder: TapCoder,
    held_back: Sample,
    training: Sample,
    lengths: Sequence[int],
    reports: int,
    run: TrainingRun,
) -> None:
    """Code channels at every class of length, and fit the small tables to what was sent.

    They are held-back channels, since the components suit their own training channels too well.
    """

    def read(places: Tensor) -> Tensor:
        if len(held_back) >= FEWEST_HELD_BACK:
            return held_back.read(places)
        return torch.cat([held_back.read(places[::2]), training.read(places[::2])])

    reports = reports // 100 * run.rounds(100)
    most = min(len(held_back), reports) if len(held_back) >= FEWEST_HELD_BACK else reports
    passes = (0.25, UNTRAINED_WASTE_BITS, 0.25), (1.0, 0.0, 0.7)
    classes = {length_class(bits): bits for bits in lengths}
    # Long reports are slow, and hold many symbols each.
    shares = torch.tensor([bits**-0.5 for bits in classes.values()])
    for share, overrun, time_share in passes:
        quotas = (
            (share * reports * shares / shares.sum())
            .long()
            .clamp_min(min(FEWEST_CHANNELS, reports))
        )
        quotas, tally, stage = quotas.clamp_max(most), Tally(coder), run.part(time_share)
        firsts = quotas.cumsum(0).tolist()  # each class meets other channels
        for start in range(0, int(quotas.max()), held_back.batch_size):
            for bits, quota, first in zip(classes.values(), quotas.tolist(), firsts, strict=True):
                if start < quota:
                    places = first + torch.arange(start, min(quota, start + held_back.batch_size))
                    h = read(places[:20] if stage.expired else places)
                    tally.add(wrapped(coder).attempt(h, bits, 0.0, -overrun), h, bits)
            if stage.expired:
                break
        if overrun:
            tally.hedge()
        tally.apply()


_SCALES = torch.arange(-64, 64)


def _scale_counts(scales: Tensor, present: Tensor) -> Tensor:
    """How many sent coefficients `[sample, scale]` each report has at each of `_SCALES`."""
    places = (scales - _SCALES[0]).clamp(0, len(_SCALES) - 1).flatten(1)
    counts = torch.zeros(len(scales), len(_SCALES), device=scales.device)
    return counts.scatter_add_(1, places, present[..., None].expand_as(scales).flatten(1).float())


def _ratios(real: Tensor, stated: Tensor, classes: Tensor) -> Tensor:
    """The ratio of their sums in each length class, drawn towards 1 as far as it is uncertain."""

    def sums(values: Tensor) -> Tensor:
        return torch.bincount(classes, values, LENGTH_CLASSES)

    ratios = (sums(real) / sums(stated)).nan_to_num(1, 1)
    variances = (sums((real - ratios[classes] * stated).square()) / sums(real).square()).nan_to_num(
        0, 0
    )
    return ratios ** (USUAL_MISMATCH**2 / (USUAL_MISMATCH**2 + variances))


class Tally:
    """What a coder's reports held, and the tables and errors that follow from it."""

    def __init__(self, coder: TapCoder) -> None:
        self.coder = coder
        self.seen: defaultdict[str, list[Tensor]] = defaultdict(list)
        self.leftover_shape = 1e-6 * identity_like(coder.uncertainty.leftover_shape)

    def add(self, attempt: Attempt, h: Tensor, bits: int, hidden: Tensor | float = 0.0) -> None:
        """`hidden` is the energy of a further error, which `h` does not show."""
        coder, syntax = self.coder, self.coder.syntax
        message, candidate, basis = attempt.message, attempt.candidate, attempt.basis
        present, sent = message.present, message.counts > 0
        basis = basis * present.repeat_interleave(len(coder.profiles), 1)[..., None]
        x, phases = coder.radio.removed(h), coder.phases(message.beams)[:, : h.shape[1]]
        rest = (x - x @ basis.mH @ basis) * phases.conj()[..., None]
        rest_energy = energy(rest, (1, 2))
        shape = (rest * (rest_energy + TINY).rsqrt()[:, None, None])[sent].mT.flatten(0, 1)
        vectors = h.mT.flatten(0, 1)
        self.seen["covariances"].append((vectors.T @ vectors.conj() / len(vectors))[None])
        self.leftover_shape += shape.T @ shape.conj()
        values = (
            candidate.coefficients / steps_of(message.levels, message.gains)[:, None, None, None]
        )
        scales = syntax.scales(message.levels, message.strengths, message.labels).expand_as(values)
        coded = present[..., None, None] & (scales >= LOWEST)
        announced = present.clone()
        announced[:, syntax.taps - 1 :] = False
        missed = torch.view_as_complex(candidate.coefficients) - coder.coefficients(message)
        units = 2 * steps_of(message.levels, message.gains).square()
        found = {
            "shares": (attempt.first_energy / energy(x, (1, 2)))[sent],
            "gains": message.gains[sent],
            "beams": message.beams[sent],
            "delay contexts": syntax.delay_contexts(message.delays).expand_as(present)[present],
            "delays": syntax.delay_symbols(message.delays)[present],
            "label contexts": syntax.label_contexts(message.labels)[present],
            "labels": message.labels[present],
            "errors": ((energy(missed) * present).sum(1) / units)[sent],
            "scale counts": _scale_counts(scales[..., 0], present)[sent],
            "classes": torch.full_like(message.levels, length_class(bits))[sent],
            "levels": message.levels[sent],
            "counts": message.counts[sent],
            "leftovers": ((rest_energy + hidden) / attempt.first_energy)[sent],
            "contexts": syntax.strength_contexts(message.strengths)[announced],
            "strengths": nn.functional.pad((message.strengths * present)[:, 1:], (0, 1))[announced],
            "values": values[coded],
            "scales": scales[coded],
        }
        for name, part in found.items():
            self.seen[name].append(part)

    def _large_tables(self) -> Iterator[tuple[Table, Tensor, Tensor]]:
        """Those that were counted on the training channels, with the contexts and symbols seen."""
        syntax = self.coder.syntax
        for name in ("gain", "beam", "delay", "label"):
            symbols, contexts = torch.cat(self.seen[f"{name}s"]), self.seen.get(f"{name} contexts")
            yield getattr(syntax, name), torch.cat(contexts) if contexts else 0 * symbols, symbols

    def hedge(self) -> None:
        for table, contexts, symbols in self._large_tables():
            table.hedge(contexts, symbols)

    def adapt(self) -> None:
        """For a coder that serves only some kinds of the rows that it was fitted to."""
        for table, contexts, symbols in self._large_tables():
            table.adapt(contexts, symbols)

    def fit_typical(self) -> None:
        """For a coder of other rows than it was fitted to, such as differences."""
        self.coder.uncertainty.typical = torch.cat(self.seen["covariances"]).mean(0)

    def apply(self) -> None:
        coder, syntax = self.coder, self.coder.syntax
        seen = {name: torch.cat(parts) for name, parts in self.seen.items()}
        if not len(seen["levels"]):  # every report was empty
            return
        syntax.level.fit(seen["classes"], seen["levels"], blur=2)
        # No level may be dear, or an unusual channel would get none; and the empty report must
        # fit the smallest budget.
        counts = syntax.level.counts + LEAST_LEVEL_COUNTS
        counts[:, 0] += EMPTY_REPORT_COUNTS
        syntax.level.counts = integer_counts(counts)
        syntax.strength.fit(seen["contexts"], seen["strengths"], blur=1)
        blocks = torch.arange(len(seen["values"])) // 1000
        kept = blocks % (1 + len(blocks) // MOST_VALUES) == 0
        syntax.quantizer.design(seen["values"][kept], seen["scales"][kept])
        for index in seen["classes"].unique():
            usual = seen["counts"][seen["classes"] == index].float().quantile(0.99)
            coder.searched[index] = min(syntax.taps, int(usual) + 1)
        # A level borrows from its neighbours, after taking out the trend with the step.
        levels = torch.arange(LEVELS, device=counts.device)
        weights = (-(levels[:, None] - seen["levels"]).abs().float()).softmax(1)
        in_steps = seen["leftovers"] * torch.exp2(seen["levels"] / 2)
        coder.uncertainty.leftover = weights @ in_steps * torch.exp2(-levels / 2)
        expected = seen["scale counts"] @ syntax.quantizer.variances(_SCALES.to(counts.device))
        coder.uncertainty.excess = (weights @ seen["errors"]) / (weights @ expected).clamp_min(TINY)
        # One level means an easy channel in a short report, and a hard one in a long report.
        units = 2 * torch.exp2(-seen["levels"] / 2)
        real = seen["errors"] * units + seen["leftovers"]
        stated = expected * coder.uncertainty.excess[seen["levels"]] * units
        stated += coder.uncertainty.leftover[seen["levels"]]
        coder.uncertainty.corrections = _ratios(
            real * seen["shares"], stated * seen["shares"], seen["classes"]
        )
        coder.uncertainty.leftover_shape = self.leftover_shape / trace(self.leftover_shape)
