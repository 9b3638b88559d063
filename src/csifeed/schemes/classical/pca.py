"""The linear reference: principal components of the delay taps, as floats or quantised."""

from typing import Self

import torch
from pydantic import PositiveInt
from torch import Tensor

from csifeed.algebra.principal import inverse_norms, principal_rows
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.coding.bitfields import FLOAT_BITS, as_floats, float_fields, pack, unpack
from csifeed.coding.gain import GainQuantizer, gain_bits
from csifeed.coding.quantizers import lloyd, nearest
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Scheme, largest_fitting
from csifeed.schemes.counting import fft_work
from csifeed.schemes.model import Cost
from csifeed.schemes.shared.window import DelayWindow, ValueSettings, ValueStructure
from csifeed.training.run import TrainingRun

MOST_VALUE_BITS, USUAL_VALUE_BITS = 8, 4
RATIOS = (2, 4, 8, 16)  # of compression, where no length is asked for
CALIBRATION_ROWS = 8000


class PcaSettings(ValueSettings):
    """Without `value_bits`, each component gets the bits that remove most error."""

    components: PositiveInt | None = None  # the most real ones that a report sends

    @property
    def fix_length(self) -> bool:
        return self.components is not None and self.value_bits is not None


class PcaStructure(ValueStructure):
    components: PositiveInt


class PrincipalComponents(Scheme):
    """Sends the quantised products of the taps with their leading principal components."""

    name = "pca"
    settings_type = PcaSettings
    structure_type = PcaStructure
    basis: Tensor  # [component, entry]
    levels: Tensor  # the levels for 0, 1, 2, ... bits, one after another
    widths: Tensor  # [rate, component]

    def __init__(self, layout: Layout, settings: PcaSettings, structure: PcaStructure) -> None:
        super().__init__(layout, settings, structure)
        self.pilot_spacing = settings.pilot_spacing
        self.up_to = "subband-scale" if layout.kind == "eigenvector" else "nothing"
        self.window = DelayWindow(layout, settings, structure.taps, structure.offset)
        count = structure.components
        self.register_buffer(
            "basis", torch.zeros(count, 2 * layout.array.antennas * self.window.taps)
        )
        most_bits = settings.value_bits or MOST_VALUE_BITS
        stored = 0 if most_bits == FLOAT_BITS else 2 ** (1 + most_bits)
        self.register_buffer("levels", torch.zeros(count, stored))
        self.gain = GainQuantizer(structure.gain_bits)
        self.register_buffer("widths", torch.zeros(len(structure.bits), count, dtype=torch.uint8))

    @classmethod
    def fit(
        cls, training: Channels, validation: Channels, settings: PcaSettings, run: TrainingRun
    ) -> Self:
        place = settings.window_for(training)
        window, fixed = DelayWindow(training.layout, settings, **place), settings.value_bits
        x = training.gather(lambda h: window.taps_of(h).flatten(1), limit=40_000)
        size, value_bits = x.shape[1], fixed or USUAL_VALUE_BITS
        if (settings.components or 0) > size:
            raise CsifeedError(f"the data has {size} real values, not {settings.components}")
        counts = [settings.components] if settings.components else [size // r for r in RATIOS]
        lengths = settings.bits or tuple(sorted({max(1, count) * value_bits for count in counts}))
        largest_fitting([fixed or 1], lengths[0], cls.name)
        count = min(settings.components or size, lengths[-1] // (fixed or 1))
        pairs = list(zip(x.split(1024), inverse_norms(x)[:, None].split(1024), strict=True))
        basis = principal_rows(lambda: (batch * scale for batch, scale in pairs), count)
        x = x[:CALIBRATION_ROWS]
        choices = {settings.gain_bits or 0}
        if settings.gain_bits is None and fixed != FLOAT_BITS and (needed := gain_bits(x)):
            choices |= {min(bits, lengths[0] - (fixed or 1)) for bits in (needed - 1, needed)}
        designs = (_design(basis, x, lengths, fixed, bits) for bits in sorted(choices))
        _, gain, levels, widths = min(designs, key=lambda design: design[0])
        used = int(widths[-1].nonzero().max()) + 1
        structure = PcaStructure(
            bits=lengths, components=used, value_bits=fixed, gain_bits=gain.bits, **place
        )
        model = cls(training.layout, settings, structure)
        model.basis, model.gain = basis[:used].clone(), gain
        model.levels = levels[:used]
        model.widths = widths[:, :used].byte()
        return model

    def used_bits(self, bits: int) -> int:
        return int(self._fields(bits)[1].sum()) + self.gain.bits

    def _fields(self, bits: int) -> tuple[Tensor, Tensor]:
        """The components that are sent, and their widths."""
        widths = self.widths[self.rates.index(bits)].long()
        sent = widths.nonzero()[:, 0]
        return sent, widths[sent]

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        sent, widths = self._fields(bits)
        level, shape = self.gain.split(self.window.analyse(torch.view_as_real(observation)))
        values = self.basis[sent] @ shape.flatten(1).T
        fields = float_fields(values)
        for width in set(widths.tolist()) - {FLOAT_BITS}:
            rows = widths == width
            fields[rows] = nearest(
                values[rows], self.levels[sent[rows], 2**width : 2 ** (width + 1)]
            )
        return pack(torch.cat([fields.T, level], 1), [*widths.tolist(), self.gain.bits])

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        sent, widths = self._fields(report.shape[1])
        fields, level = unpack(report, [*widths.tolist(), self.gain.bits]).tensor_split([-1], 1)
        floats = self.settings.value_bits == FLOAT_BITS
        values = as_floats(fields) if floats else self.levels[sent, fields + 2**widths]
        taps = (values @ self.basis[sent]).view(len(report), -1, self.window.taps, 2)
        return torch.view_as_complex(self.window.synthesise(self.gain.join(level, taps))), None

    def truncate(self, h: Tensor) -> Tensor | None:
        return self.window.truncate(h)

    def cost(self, bits: int | None = None) -> Cost:
        sent, widths = self._fields(self.check_length(bits))
        products, antennas = len(sent) * self.basis.shape[1], self.layout.array.antennas
        stored = products + int((2 ** widths[widths < FLOAT_BITS]).sum())
        analysis, synthesis = (
            antennas * fft_work(n) for n in (self.window.observed, self.layout.subcarriers)
        )
        return Cost(stored, products + analysis, stored, products + synthesis)


def _design(
    basis: Tensor, x: Tensor, lengths: tuple[int, ...], fixed: int | None, level_bits: int
) -> tuple[float, GainQuantizer, Tensor, Tensor]:
    """The log NMSE over all rates, the two quantisers, and the widths `[rate, component]`."""
    largest_fitting([level_bits + (fixed or 1)], lengths[0], "pca")
    gain, count = GainQuantizer(level_bits), len(basis)
    gain.fit(x)
    _, x = gain.split(x)
    left = torch.tensor(lengths)[:, None] - level_bits
    if fixed == FLOAT_BITS:
        return 0.0, gain, torch.zeros(count, 0), fixed * (torch.arange(count) < left // fixed)
    levels, errors = _quantizers(basis @ x.T, inverse_norms(x), fixed)
    if fixed:
        widths = fixed * (torch.arange(count) < left // fixed)
    else:
        # Each further bit of a component gains less, so the best bits overall form prefixes.
        gains = (-errors.diff()).cummin(1).values.flatten()
        places = gains.argsort(descending=True, stable=True).argsort()
        widths = (places.view(count, -1) < left[..., None]).sum(2)
    nmse = (1 - errors[:, 0].sum()).clamp_min(0) + errors.gather(1, widths.T).sum(0)
    return nmse.log().sum().item(), gain, levels, widths


def _quantizers(values: Tensor, scales: Tensor, most_bits: int | None) -> tuple[Tensor, Tensor]:
    """Lloyd levels, with those of b bits from column 2^b on, and the NMSE that each b leaves."""
    levels, errors = [values.new_zeros(len(values), 2)], [(values * scales).square().mean(1)]
    ordered = values.sort().values
    for bits in range(1, (most_bits or MOST_VALUE_BITS) + 1):
        levels.append(lloyd(ordered, 2**bits))
        missed = values - levels[-1].gather(1, nearest(values, levels[-1]))
        errors.append((missed * scales).square().mean(1))
    return torch.cat(levels, 1), torch.stack(errors, 1)
