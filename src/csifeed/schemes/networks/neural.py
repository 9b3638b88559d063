"""Schemes whose two halves are networks on real tensors, and so can be exported."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from csifeed.channels.dataset import Channels
from csifeed.coding.bitfields import FLOAT_BITS, as_floats, float_fields, pack, unpack
from csifeed.schemes.base import Covariance, Scheme
from csifeed.schemes.model import End
from csifeed.training.run import TrainingRun


class NeuralScheme(Scheme):
    """A report is a row of symbols: quantiser indices or, in fields of 32 bits, floats."""

    @abstractmethod
    def widths(self, bits: int) -> list[int]:
        """The bits of each symbol in a report of this length."""

    @abstractmethod
    def run_encoder(self, observation: Tensor, bits: int) -> Tensor:
        """Symbols `[sample, symbol]` from a real `[sample, pilot, observed subcarrier, 2]`."""

    @abstractmethod
    def run_decoder(self, symbols: Tensor, bits: int) -> dict[str, Tensor]:
        """A real "mean" `[sample, antenna, subcarrier, 2]`, and what else describes the belief."""

    @abstractmethod
    def own_modules(self, end: End) -> list[nn.Module]:
        """The networks of one end."""

    @abstractmethod
    def _train_further(
        self, modules: nn.Module, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        """Train `modules` by this scheme's own loss."""

    def private_tensors(self, end: End) -> list[str]:
        own = set(self.own_modules(end))
        return [name for name, module in self.named_modules() if module in own]

    def retrain(
        self, end: End | None, training: Channels, validation: Channels, run: TrainingRun
    ) -> None:
        modules = self if end is None else nn.ModuleList(self.own_modules(end))
        self._train_further(modules.requires_grad_(True), training, validation, run)
        self.eval().requires_grad_(False)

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
        symbols, widths = self.run_encoder(torch.view_as_real(observation), bits), self.widths(bits)
        if symbols.is_floating_point():
            floats = torch.tensor(widths, device=symbols.device) == FLOAT_BITS
            symbols = torch.where(floats, float_fields(symbols), symbols.long())
        return pack(symbols, widths)

    def _decode(self, report: Tensor, snr_db: float | None) -> tuple[Tensor, Covariance | None]:
        outputs = self.run_decoder(self.symbols(report), report.shape[1])
        return torch.view_as_complex(outputs["mean"].contiguous()), self._covariance(outputs)
