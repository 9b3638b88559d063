"""Range coding with integer tables, into messages of an exact length.

No floating-point value decides a symbol, so a message decodes alike on every machine.
"""

from collections.abc import Callable, Sequence
from typing import Any

import constriction
import numpy as np
import torch
from torch import Tensor

TOTAL = 2**24  # what each table's counts sum to
Model = Any  # constriction has no type stubs


def integer_counts(weights: Tensor) -> Tensor:
    """Positive int32 counts in proportion to `weights`, which sum to 2^24 along the last axis."""
    shares = weights.double() / weights.double().sum(-1, keepdim=True)
    counts = (shares * (TOTAL - weights.shape[-1])).long() + 1
    missing = TOTAL - counts.sum(-1, keepdim=True)
    return counts.scatter_add(-1, counts.argmax(-1, keepdim=True), missing).int()


def code_lengths(counts: Tensor) -> Tensor:
    """The bits that each symbol takes."""
    return (24 - counts.double().log2()).float()


def table_model(counts: Tensor) -> Model | None:
    """The coder's model of one table; None if it has one symbol, which needs no coding."""
    if len(counts) == 1:
        return None
    # constriction gives every symbol one count and shares out the rest, so this is exact.
    return constriction.stream.model.Categorical(counts.double().cpu().numpy() - 1, perfect=False)


_UNIFORM = constriction.stream.model.Uniform()


class Writer:
    def __init__(self) -> None:
        self._coder = constriction.stream.queue.RangeEncoder()

    def put(self, symbols: int | np.ndarray, model: Model | None) -> None:
        """One symbol, or an int32 array of them."""
        if model is not None:
            self._coder.encode(symbols, model)

    def put_uniform(self, symbols: np.ndarray, sizes: np.ndarray) -> None:
        self._coder.encode(symbols, _UNIFORM, sizes)

    def finish(self, bits: int) -> np.ndarray | None:
        """The message as `bits` zeros and ones, or None if it does not fit.

        A message is a number inside the coder's final interval. An interval at least 2^-bits wide
        holds a number of `bits` places, so nothing is lost to words or to an end mark.
        """
        position, (lower, width) = self._coder.pos()
        words = self._coder.get_compressed()[: position + 1].astype(">u4").tobytes()
        # The sealed words name a point of the interval; its distance from the lower end is known.
        point = int.from_bytes(words.ljust(4 * position + 8, b"\0"))
        start = point - (point - lower) % 2**64
        spare = 32 * position + 64 - bits
        number = start << -spare if spare <= 0 else -(-start >> spare)
        if spare > 0 and number << spare >= start + width:
            return None
        return np.unpackbits(np.frombuffer(number.to_bytes(-(-bits // 8)), np.uint8))[-bits:]


def finished(writers: Sequence[Writer], bits: int) -> tuple[Tensor, Tensor]:
    """The messages as bool `[writer, bits]`, and which of them fit."""
    reports, fits = np.zeros((len(writers), bits), bool), np.zeros(len(writers), bool)
    for row, writer in enumerate(writers):
        if (report := writer.finish(bits)) is not None:
            reports[row], fits[row] = report, True
    return torch.from_numpy(reports), torch.from_numpy(fits)


def fitted_reports(
    write: Callable[[Tensor, float], tuple[Tensor, Tensor]], count: int, bits: int
) -> Tensor:
    """`count` reports, from `write(rows, margin)`, which is to stay `margin` below `bits`."""
    reports, pending = torch.zeros(count, bits, dtype=torch.bool), torch.arange(count)
    # The coder's rounding costs a little for the end, and for each symbol. In the rare case that
    # this margin is too thin it grows, until at last the report is empty.
    margin = 0.02 + 3e-4 * bits
    while len(pending):
        reports[pending], fits = write(pending, margin)
        pending, margin = pending[~fits], 4 * margin + 1
    return reports


class Reader:
    """Reads any bits at all. Where they are no message, it gives a fallback symbol."""

    def __init__(self, message: np.ndarray) -> None:
        data = np.packbits(message).tobytes()
        words = np.frombuffer(data.ljust(-(-len(data) // 4) * 4, b"\0"), ">u4").astype(np.uint32)
        self._coder = constriction.stream.queue.RangeDecoder(words)

    def get(self, model: Model | None) -> int:
        return 0 if model is None else self._decode(0, model)

    def get_many(self, model: Model, count: int, fallback: int) -> np.ndarray | int:
        return self._decode(fallback, model, count)

    def get_uniform(self, sizes: np.ndarray) -> np.ndarray | int:
        return self._decode(0, _UNIFORM, sizes)

    def _decode(self, fallback: int, *arguments: Any) -> Any:
        try:
            return self._coder.decode(*arguments)
        except AssertionError:  # constriction's word for a number that no message gives
            return fallback
