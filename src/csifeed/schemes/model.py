"""What every trained model has, for channels or for links: lengths, an identity and a file."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from csifeed.arguments import checked
from csifeed.channels.layout import Layout, LinkLayout
from csifeed.errors import CsifeedError
from csifeed.schemes.training_data import TrainingData
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import MODEL
from csifeed.storage.tensor_file import checksum, write_tensors

End = Literal["terminal", "station"]


@dataclass(frozen=True)
class Cost:
    """Real parameters, and real multiply-adds for one report; docs/conventions.md has the rule."""

    terminal_parameters: int
    terminal_multiply_adds: int
    station_parameters: int
    station_multiply_adds: int


class Model(nn.Module, ABC):
    name: ClassVar[str]  # of its scheme
    layout: Layout

    def __init__(self) -> None:
        super().__init__()
        self.trained_on: Tensor  # the keys of the channels that the fit could see
        self.register_buffer("trained_on", torch.zeros(0, dtype=torch.int64))
        self.training_data = TrainingData()
        self._stored_fingerprints: dict[str, str] = {}  # by the checksum of the model as loaded

    @property
    @abstractmethod
    def rates(self) -> tuple[int, ...]:
        """The report lengths that it serves, in bits."""

    @abstractmethod
    def _header(self) -> dict[str, Any]:
        """All that is needed to build the model without its tensors."""

    @property
    def device(self) -> torch.device:
        return self.trained_on.device

    @property
    def label(self) -> str:
        """The scheme's name in tables."""
        return self.name

    @property
    def conventions(self) -> dict[str, Any]:
        """The options by which the training file differed from our own order."""
        return self.training_data.conventions

    def used_bits(self, bits: int) -> int:
        """The length of a report without the zeros that pad it to `bits`."""
        return bits

    def check_length(self, bits: int | None) -> int:
        if bits is None and len(self.rates) == 1:
            return self.rates[0]
        if bits is None or bits not in self.rates:
            raise CsifeedError(
                f"this {self.name} model serves {listed(self.rates)} bits"
                + ("; choose one with bits=" if bits is None else f", not {bits}")
            )
        return int(bits)

    def private_tensors(self, end: End) -> list[str]:
        """The modules and tensors that the other end does without, by name."""
        return []

    def cost(self, bits: int | None = None) -> Cost | None:
        """The size and work of both ends at one rate, where the scheme counts them."""
        return None

    @property
    def fingerprint(self) -> str:
        """What identifies the model to its reports, in every later release.

        It is the checksum of the model as it was first saved. A changed model gets a new one.
        """
        content = self._checksum()
        return self._stored_fingerprints.get(content, content)

    def keep_fingerprint(self, fingerprint: str) -> None:
        self._stored_fingerprints = {self._checksum(): fingerprint}

    def _checksum(self) -> str:
        return checksum(self._header(), self.state_dict())

    @checked
    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the model as safetensors. An existing file is replaced only with `force`."""
        write_tensors(path, MODEL, self.file_header(), self.state_dict(), force)

    def file_header(self) -> dict[str, Any]:
        training = self.training_data.model_dump(mode="json")
        return self._header() | {"fingerprint": self.fingerprint, "training": training}

    def __repr__(self) -> str:
        kind = "Feedback" if isinstance(self.layout, LinkLayout) else "Scheme"
        return f"{kind}({self.label}, {listed(self.rates)} bits, for {self.layout})"


def listed(sizes: Sequence[int]) -> str:
    """Ascending sizes for a message."""
    if len(sizes) > 3 and sizes[-1] - sizes[0] == len(sizes) - 1:
        return f"{sizes[0]} to {sizes[-1]}"
    return ", ".join(map(str, sizes))


def check_snr(snr_db: float | None) -> None:
    if snr_db is not None and not (math.isfinite(snr_db) and abs(snr_db) <= 150):
        raise CsifeedError(f"snr_db must lie within +-150, or be None for no noise, not {snr_db}")
