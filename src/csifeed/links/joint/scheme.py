"""The joint coder as a scheme for links."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from csifeed.channels.layout import LinkLayout
from csifeed.channels.links import Links
from csifeed.errors import CsifeedError
from csifeed.links.coder import Decoded, Memory, RowCoder
from csifeed.links.joint.coder import JointCoder, fewest_bits
from csifeed.links.joint.fitting import fit_joint
from csifeed.links.settings import LinkSettings
from csifeed.schemes.counting import real_values
from csifeed.schemes.mixtures.taps.cost import coder_cost
from csifeed.schemes.mixtures.taps.scheme import FULL, LIGHT, TapMixtureStructure, TapSettings
from csifeed.schemes.model import Cost
from csifeed.training.run import TrainingRun

MOST_BITS_A_ROW = 512  # of a model for every length
# Few subbands and weak later taps do not repay the bits of a finer grid.
LAYER_DELAY_OVERSAMPLING = 2
LAYER_TRIES = 8  # only short reports use so many


class LayerMixture(RowCoder):
    """All layers in one report, whose bits are split anew each time; the package explains how."""

    name = "layer-mixture"
    learns, multi_rate, made_of = True, True, ()

    def __init__(
        self,
        joint: JointCoder,
        settings: TapSettings,
        structure: TapMixtureStructure,
        link: LinkSettings,
    ):
        super().__init__()
        self.joint, self.settings, self.structure, self.rates = (
            joint,
            settings,
            structure,
            structure.bits,
        )
        self.label = f"{self.name} (light)" if settings.light else self.name
        self.up_to = "subband-scale" if link.target == "layers" else "nothing"

    @classmethod
    def fit(
        cls,
        family: Any,
        settings: TapSettings,
        link: LinkSettings,
        training: Links,
        validation: Links,
        run: TrainingRun,
    ) -> Self:
        rows = link.rows(training.layout)
        fewest = fewest_bits(training.array, rows)
        lengths = settings.bits or tuple(range(fewest, MOST_BITS_A_ROW * rows + 1))
        if lengths[0] < fewest:
            raise CsifeedError(f"{cls.name} needs at least {fewest} bits here, not {lengths[0]}")
        limits = LIGHT if settings.light else FULL
        limits = replace(limits, components=settings.components or limits.components)
        if link.target == "layers":
            oversampling = min(limits.delay_oversampling, LAYER_DELAY_OVERSAMPLING)
            limits = replace(limits, delay_oversampling=oversampling)
            limits = limits if settings.light else replace(limits, tries=LAYER_TRIES)
        joint = fit_joint(training, validation, link, lengths, limits, run)
        structure = TapMixtureStructure(bits=lengths, coder=joint.coders[0].structure)
        return cls(joint, settings, structure, link)

    @classmethod
    def empty(
        cls, layout: LinkLayout, link: LinkSettings, header: Mapping[str, Any], what: str
    ) -> Self:
        structure = TapMixtureStructure.parse(header["structure"], what)
        joint = JointCoder(link.row_layout(layout), link.rows(layout), structure.coder, link.memory)
        return cls(joint, TapSettings.parse(header["settings"], what), structure, link)

    def encode(self, rows: Tensor, bits: int, memory: Memory) -> Tensor:
        return self.joint.encode(rows, bits, memory)

    def decode(self, report: Tensor, memory: Memory) -> Decoded:
        return self.joint.decode(report, memory)

    def cold_memory(self, links: int) -> Memory:
        return self.joint.cold_memory(links)

    def cost(self, bits: int) -> Cost:
        joint, rows = self.joint, self.joint.shape[0]
        costs = [coder_cost(coder, bits // rows) for coder in joint.coders]
        rounds = self.structure.coder.rounds
        # Tracing the split takes about one more round, and an update as many as a fresh layer.
        passes = [
            (1 if coder.syntax.pinned else rounds) * (1 + (rows > 1) / rounds)
            for coder in joint.coders
        ]
        terminal = sum(
            n * cost.terminal_multiply_adds for n, cost in zip(passes, costs, strict=True)
        )
        station = sum(cost.station_multiply_adds for cost in costs[:rows])
        return Cost(real_values(joint), round(terminal), real_values(joint), station)
