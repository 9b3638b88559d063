"""What both codebooks share: port layouts, beams, and the step between channel and precoder."""

import math
from abc import abstractmethod
from typing import Any

from torch import Tensor

from csifeed.array import Array
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.schemes.base import Scheme
from csifeed.tensors import unit

# TS 38.214 Table 5.2.2.2.1-2: (N1, N2), which are our (columns, rows).
PORT_LAYOUTS = (
    *((2, 1), (2, 2), (4, 1), (3, 2), (6, 1), (4, 2), (8, 1)),
    *((4, 3), (6, 2), (12, 1), (4, 4), (8, 2), (16, 1)),
)
# TS 38.214 Table 5.2.1.4-2: at most 18 whole subbands, or 19 with partial ones at the edges.
MOST_SUBBANDS = 19


def oversampling(array: Array) -> tuple[int, int]:
    """(O1, O2) of TS 38.214 Table 5.2.2.2.1-2."""
    if array.polarizations != 2 or (array.columns, array.rows) not in PORT_LAYOUTS:
        allowed = ", ".join(f"{rows}x{columns}x2" for columns, rows in PORT_LAYOUTS)
        raise CsifeedError(f"TS 38.214 has no port layout {array}; it allows {allowed}")
    return 4, 4 if array.rows > 1 else 1


def beam_vectors(array: Array) -> Tensor:
    """v_{l,m} of TS 38.214 clause 5.2.2.2.1 with unit norm, as `[l, m, port]`."""
    o1, o2 = oversampling(array)
    counts = o1 * array.columns, o2 * array.rows
    return Array(array.rows, array.columns).beams((1, *counts)).unflatten(0, counts)


class Codebook(Scheme):
    """A PMI describes a precoder, so the belief's mean is its conjugate.

    A subclass works on the precoders `[sample, polarisation, port, subband]` of one layer.
    """

    learns = False
    level_tolerance_db = math.inf
    up_to = "subband-scale"
    beams: Tensor

    def __init__(self, layout: Layout, settings: Any, structure: Any) -> None:
        super().__init__(layout, settings, structure)
        self.register_buffer("beams", beam_vectors(layout.array), persistent=False)

    @abstractmethod
    def _pmi(self, precoders: Tensor, bits: int) -> Tensor: ...

    @abstractmethod
    def _precoders(self, report: Tensor) -> Tensor: ...

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        return self._pmi(unit(observation, 1).conj().resolve_conj().unflatten(1, (2, -1)), bits)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, None]:
        precoders = unit(self._precoders(report).flatten(1, 2), 1)
        return precoders.conj() * math.sqrt(self.layout.array.antennas), None
