"""A file of reports. Its header and checksum lie outside the counted bits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from csifeed.errors import CsifeedError
from csifeed.schemes.base import Scheme
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import REPORTS
from csifeed.storage.tensor_file import read_tensors, write_tensors


@dataclass(frozen=True)
class ReportFile:
    packed: Tensor  # uint8 [sample, byte]; a report starts at its row's most significant bit
    bits: int
    snr_db: float | None
    scheme: str
    model: str  # the model's fingerprint

    @classmethod
    def of(cls, scheme: Scheme, batches: Iterable[Tensor], snr_db: float | None = None) -> Self:
        """From batches of reports, as `scheme.encode` gives them."""
        # One growing buffer: small arrays kept between large batches would fragment the heap.
        packed = bytearray()
        for batch in batches:
            bits = scheme.check_rate(batch.shape[1])
            packed += np.packbits(batch.cpu().numpy(), axis=1).tobytes()
        rows = torch.frombuffer(packed, dtype=torch.uint8).view(-1, -(-bits // 8))
        return cls(rows, bits, snr_db, scheme.name, scheme.fingerprint)

    @classmethod
    def load(cls, path: PathLike, scheme: Scheme | None = None) -> Self:
        """Read a file and, given a scheme, refuse reports that another model made."""
        header, tensors = read_tensors(path, REPORTS)
        file = cls(tensors["reports"], **header)
        if scheme is not None and file.model != scheme.fingerprint:
            raise CsifeedError(
                f"{path} was encoded by another model ({file.scheme} {file.model[:12]}), not by "
                f"this one ({scheme.name} {scheme.fingerprint[:12]})"
            )
        return file

    def save(self, path: PathLike, force: bool = False) -> None:
        header = {key: getattr(self, key) for key in ("bits", "snr_db", "scheme", "model")}
        write_tensors(path, REPORTS, header, {"reports": self.packed}, force)

    def reports(self, rows: slice | Tensor = slice(None)) -> Tensor:
        """bool `[sample, bits]`."""
        bits = np.unpackbits(self.packed[rows].numpy(), axis=1, count=self.bits)
        return torch.from_numpy(bits).bool()

    def __len__(self) -> int:
        return len(self.packed)
