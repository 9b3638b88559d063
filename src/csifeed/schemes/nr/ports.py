"""What both codebooks share: port layouts, beams, and the step between channel and precoder."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

from pydantic import Field
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Scheme, Structure
from csifeed.tensors import unit
from csifeed.training.run import TrainingRun

# TS 38.214 Table 5.2.2.2.1-2: (N1, N2), which are our (columns, rows).
PORT_LAYOUTS = (
    *((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1)),
    *((4, 3), (6, 2), (12, 1), (4, 4), (8, 2), (16, 1)),
)
# Table 5.2.2.2.1a-1: those of Release 19, for 48, 64 and 128 ports.
LARGE_PORT_LAYOUTS = ((8, 3), (6, 4), (16, 2), (8, 4), (16, 4), (8, 8))
# TS 38.214 Table 5.2.1.4-2: at most 18 whole subbands, or 19 with partial ones at the edges.
MOST_SUBBANDS = 19
HIGHEST_RANK = 4
EXAMPLES = 500


def check_ports(array: Array, layouts: Sequence[tuple[int, int]], name: str) -> None:
    if array.polarizations != 2 or (array.columns, array.rows) not in layouts:
        allowed = ", ".join(f"{rows}x{columns}x2" for columns, rows in layouts)
        raise CsifeedError(f"{name} has no port layout {array}; it allows {allowed}")


def oversampling(array: Array) -> tuple[int, int]:
    """(O1, O2) of TS 38.214 Table 5.2.2.2.1-2."""
    return 4, 4 if array.rows > 1 else 1


def beam_vectors(array: Array) -> Tensor:
    """v_{l,m} of TS 38.214 clause 5.2.2.2.1 with unit norm, as `[l, m, port]`."""
    o1, o2 = oversampling(array)
    counts = o1 * array.columns, o2 * array.rows
    return Array(array.rows, array.columns).beams((1, *counts)).unflatten(0, counts)


class CodebookStructure(Structure):
    rank: int = Field(1, ge=1, le=HIGHEST_RANK)  # above 1, the model is part of a link's feedback


class Codebook(Scheme):
    """A PMI describes a precoder, so the belief's mean is its conjugate.

    A subclass works on the precoders `[sample, layer, polarisation, port, subband]`.
    """

    counts_work = False
    learns = False
    level_tolerance_db = math.inf
    up_to = "subband-scale"

    @classmethod
    def fit(cls, training: Channels, validation: Channels, settings: Any, run: TrainingRun) -> Self:
        def examples() -> Tensor:
            return validation.gather(limit=EXAMPLES)[:, None]

        return cls.for_layers(training.layout, settings, 1, examples)

    @classmethod
    @abstractmethod
    def for_layers(
        cls, layout: Layout, settings: Any, rank: int, examples: Callable[[], Tensor]
    ) -> Self:
        """`examples` gives layers, on which settings that fit one length are compared."""

    @abstractmethod
    def _pmi(self, precoders: Tensor, bits: int) -> Tensor: ...

    @abstractmethod
    def _precoders(self, report: Tensor) -> Tensor: ...

    def encode_layers(self, layers: Tensor, bits: int) -> Tensor:
        """The PMI of `[sample, layer, antenna, subband]`, without padding."""
        return self._pmi(unit(layers, 2).conj().resolve_conj().unflatten(2, (2, -1)), bits)

    def decode_layers(self, report: Tensor) -> Tensor:
        precoders = unit(self._precoders(report).flatten(2, 3), 2)
        return precoders.conj() * math.sqrt(self.layout.array.antennas)

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return self.encode_layers(observation[:, None], bits)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        return self.decode_layers(report)[:, 0], None
