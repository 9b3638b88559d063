"""A codec made of any encoder and decoder, and the schemes that are built on one."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn

from csifeed.coding.bitfields import FLOAT_BITS
from csifeed.coding.codeword_quantizers import Quantizer, UniformQuantizer
from csifeed.errors import CsifeedError
from csifeed.schemes.base import require_bits
from csifeed.schemes.networks.codewords.codec import Codec
from csifeed.schemes.networks.codewords.scheme import CodewordScheme

Shape = tuple[int, int, int]
# Release 20's payloads of one layer. The shortest has one bit a value, and the others two.
RELEASE_20_LENGTHS = (32, 64, 128, 192, 256, 384)


class PlainCodec(Codec):
    """The encoder maps `[sample, 2, antenna, tap]` to `[sample, value]`, and the decoder back.

    With several `counts` of values, each length has its own run of them. The decoder gets zeros
    for the others. A decoder may also return a factor `[sample, 2, antenna, rank]` of the error's
    covariance, which then stands behind the taps.
    """

    def __init__(
        self,
        encoder: nn.Module,
        decoder: nn.Module,
        shape: Shape,
        counts: Sequence[int] = (),
        pilots: int | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.shape = encoder, decoder, shape
        seen = (2, pilots or shape[1], shape[2])
        try:
            with torch.no_grad():
                code = encoder.eval()(torch.zeros(2, *seen)).flatten(1)
                self.factor_rank = self._joined(decoder.eval()(code), 2).shape[3] - shape[2]
                self.counts = list(counts) if len(counts) > 1 else [code.shape[1]]
                code.split(self.counts, 1)
        except (RuntimeError, AttributeError) as error:
            raise CsifeedError(
                f"the networks must map [sample, {', '.join(map(str, seen))}] to [sample, value] "
                f"and back: {str(error).splitlines()[0]}"
            ) from error
        self.starts = [0, *accumulate(self.counts)]

    def code_shapes(self, antennas: int) -> list[tuple[int, int]]:
        return [(1, count) for count in self.counts]

    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        return list(self.encoder(x).flatten(1)[:, None].split(self.counts, 2)[:length_count])

    def decode(self, code: Tensor, length_index: int, antennas: int) -> Tensor:
        return self._joined(self.decoder(self._placed(code, length_index)), code.shape[0])

    def decode_each(self, codes: list[Tensor], antennas: int) -> list[Tensor]:
        together = torch.cat([self._placed(code, index) for index, code in enumerate(codes)])
        decoded = self._joined(self.decoder(together), len(together))
        return list(decoded.split([len(code) for code in codes]))

    def _placed(self, code: Tensor, length_index: int) -> Tensor:
        after = self.starts[-1] - self.starts[length_index + 1]
        return nn.functional.pad(code[:, 0], (self.starts[length_index], after))

    def _joined(self, output: Tensor | tuple[Tensor, Tensor], samples: int) -> Tensor:
        if isinstance(output, Tensor):
            return output.reshape(samples, *self.shape)
        mean, factor = output
        factor = factor.reshape(samples, *self.shape[:2], -1)
        return torch.cat([mean.reshape(samples, *self.shape), factor], 3)

    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        return self.encoder, self.decoder


class PlainScheme(CodewordScheme):
    """One pair of networks with any number of values, and so for any lengths."""

    codec: PlainCodec

    @property
    def image_shape(self) -> Shape:
        return 2, self.layout.array.antennas, self.window.taps

    @property
    def value_counts(self) -> list[int]:
        """Of each length's codeword, the longest first."""
        return [count for count, _ in self._payloads()]

    def _payloads(self) -> list[tuple[int, int]]:
        """(values, bits a symbol)."""
        require_bits(self.settings.replace(bits=self.structure.bits), self.name)
        found = set()
        for length in self.structure.bits:
            bits, dimension = self._symbol(length)
            found.add((max(1, (length - self.side_bits) // bits) * dimension, bits))
        return sorted(found, key=lambda payload: (-payload[0] * payload[1], payload))

    def _symbol(self, length: int) -> tuple[int, int]:
        """Its bits, and how many values it stands for."""
        short = length <= RELEASE_20_LENGTHS[0] and self.settings.value_bits is None
        return 1 if short and self.structure.uniform else self.structure.value_bits, 1

    def _quantizer(self, length_index: int) -> Quantizer:
        if not self.structure.uniform or self.structure.value_bits == FLOAT_BITS:
            return super()._quantizer(length_index)
        return UniformQuantizer(self._payloads()[length_index][1])
