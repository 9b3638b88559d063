"""A file of reports. Its header and checksum lie outside the counted bits."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.file_form import FileForm
from csifeed.channels.identity import sketch
from csifeed.channels.sets import ChannelSet
from csifeed.errors import CsifeedError, Record
from csifeed.models.factory import Trained
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import REPORTS
from csifeed.storage.tensor_file import read_tensors, write_tensors
from csifeed.tensors import TensorLike, as_tensor


class EncodedSet(Record):
    """What decoding needs to give channels back in the terms of their own file."""

    form: FileForm
    scale: float | None  # the one factor of the whole set, if it has one
    sketch: tuple[float, ...]  # by which the set is recognised

    @classmethod
    def of(cls, channels: ChannelSet) -> Self:
        scale = channels.factors[0].item()
        alike = bool((channels.factors == scale).all()) and channels.normalize == "dataset"
        return cls(
            form=channels.form, scale=scale if alike else None, sketch=tuple(sketch(channels))
        )


@dataclass(frozen=True)
class ReportFile:
    """Reports of one length and one model, packed into bytes.

    Example:
        >>> file = cf.ReportFile.of(scheme, scheme.reports(test), channels=test)
        >>> file.save("test.reports")
        >>> cf.ReportFile.load("test.reports", scheme).reports().shape
        torch.Size([100, 64])
    """

    packed: Tensor  # uint8 [sample, byte] or [link, slot, byte], most significant bit first
    bits: int
    snr_db: float | None
    scheme: str
    model: str  # the model's fingerprint
    source: EncodedSet | None = None
    # The rows of the source's file that have no report.
    left_out: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))

    @classmethod
    @checked
    def of(
        cls,
        scheme: Trained,
        batches: Iterable[TensorLike],
        snr_db: float | None = None,
        channels: ChannelSet | None = None,
    ) -> Self:
        """From batches `[sample, bits]`, as `scheme.encode` gives them.

        With the `channels` that were encoded, `csifeed decode` can undo their import.
        """
        if not isinstance(batches, Iterable):
            raise CsifeedError("a report file is made from a list of batches of reports")
        # One growing buffer: small arrays kept between large batches would fragment the heap.
        packed, lengths, slots = bytearray(), set(), set()
        for batch in map(as_tensor, batches):
            lengths.add(scheme.check_reports(batch))
            slots.add(batch.shape[1:-1])
            if len(lengths) > 1:
                raise CsifeedError(f"a file holds reports of one length, not of {sorted(lengths)}")
            if len(slots) > 1:
                raise CsifeedError("the links of one file have the same number of slots")
            packed += np.packbits(batch.bool().cpu().numpy(), axis=-1).tobytes()
        if not packed:
            raise CsifeedError("there are no reports")
        bits = lengths.pop()
        rows = torch.frombuffer(packed, dtype=torch.uint8).view(-1, *slots.pop(), -(-bits // 8))
        if scheme.layout.kind == "eigenvector":
            snr_db = None
        facts = rows, bits, snr_db, scheme.name, scheme.fingerprint
        if channels is None:
            return cls(*facts)
        if len(channels) != len(rows):
            raise CsifeedError(f"{len(rows)} reports are not those of {len(channels)} channels")
        return cls(*facts, EncodedSet.of(channels.scaled_like(scheme.layout)), channels.left_out)

    @classmethod
    @checked
    def load(cls, path: PathLike, scheme: Trained | None = None) -> Self:
        """Read a file and, given a scheme, refuse reports that another model made."""
        header, tensors = read_tensors(path, REPORTS)
        if header.get("source"):
            header["source"] = EncodedSet.parse(header["source"], str(path))
        header.update(tensors)
        file = cls(header.pop("reports"), **header)
        if scheme is not None and file.model != scheme.fingerprint:
            raise CsifeedError(
                f"{path} was encoded by another model ({file.scheme} {file.model[:12]}), not by "
                f"this one ({scheme.name} {scheme.fingerprint[:12]})"
            )
        return file

    @checked
    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the file. An existing one is replaced only with `force`."""
        header = {key: getattr(self, key) for key in ("bits", "snr_db", "scheme", "model")}
        header["source"] = self.source and self.source.model_dump(mode="json")
        write_tensors(
            path, REPORTS, header, {"reports": self.packed, "left_out": self.left_out}, force
        )

    def reports(self, rows: slice | Tensor = slice(None)) -> Tensor:
        """The reports at `rows`, as bool `[sample, bits]` or `[link, slot, bits]`."""
        bits = np.unpackbits(self.packed[rows].numpy(), axis=-1, count=self.bits)
        return torch.from_numpy(bits).bool()

    def __len__(self) -> int:
        return len(self.packed)
