"""Schemes whose two halves are networks on real tensors, and so can be exported."""

from abc import abstractmethod

import torch
from torch import Tensor

from csifeed.coding.bitfields import FLOAT_BITS, as_floats, float_fields, pack, unpack
from csifeed.schemes.base import Covariance, Scheme


class NeuralScheme(Scheme):
    """A report is a row of symbols: quantiser indices or, in fields of 32 bits, floats."""

    @abstractmethod
    def widths(self, bits: int) -> list[int]:
        """The bits of each symbol in a report of this length."""

    @abstractmethod
    def terminal(self, observation: Tensor, bits: int) -> Tensor:
        """Symbols `[sample, symbol]` from a real `[sample, pilot, observed subcarrier, 2]`."""

    @abstractmethod
    def station(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        """A real "mean" `[sample, antenna, subcarrier, 2]`, and what else describes the belief."""

    def used_bits(self, bits: int) -> int:
        return sum(self.widths(bits))

    def _covariance(self, outputs: dict[str, Tensor]) -> Covariance | None:
        return None

    def symbols(self, report: Tensor) -> Tensor:
        widths = self.widths(report.shape[1])
        fields = unpack(report, widths)
        if FLOAT_BITS not in widths:
            return fields
        floats = torch.tensor(widths, device=report.device) == FLOAT_BITS
        return torch.where(floats, as_floats(fields), fields)

    def fields(self, report: Tensor) -> dict[str, Tensor]:
        return {"symbols": self.symbols(report)}

    def _encode(self, observation: Tensor, bits: int, snr_db: float | None) -> Tensor:
        symbols, widths = self.terminal(torch.view_as_real(observation), bits), self.widths(bits)
        if symbols.is_floating_point():
            floats = torch.tensor(widths, device=symbols.device) == FLOAT_BITS
            symbols = torch.where(floats, float_fields(symbols), symbols.long())
        return pack(symbols, widths)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance | None]:
        outputs = self.station(self.symbols(report), report.shape[1])
        return torch.view_as_complex(outputs["mean"].contiguous()), self._covariance(outputs)
