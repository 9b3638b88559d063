"""A codec made of any encoder and decoder."""

import torch
from torch import Tensor, nn

from csifeed.errors import CsifeedError
from csifeed.schemes.networks.codewords.codec import Codec


class PlainCodec(Codec):
    """The encoder maps `[sample, 2, antenna, tap]` to `[sample, value]`, and the decoder back."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.encoder, self.decoder, self.shape = encoder, decoder, shape
        x = torch.zeros(2, *shape)
        try:
            with torch.no_grad():
                code = encoder.eval()(x).flatten(1)
                decoder.eval()(code).reshape(x.shape)
        except RuntimeError as error:
            raise CsifeedError(
                f"the networks must map [sample, {', '.join(map(str, shape))}] to [sample, value] "
                f"and back: {str(error).splitlines()[0]}"
            ) from error
        self.values = code.shape[1]

    def code_shapes(self, antennas: int) -> list[tuple[int, int]]:
        return [(1, self.values)]

    def encode(self, x: Tensor, length_count: int) -> list[Tensor]:
        return [self.encoder(x).flatten(1)[:, None]]

    def decode(self, code: Tensor, length_index: int, antennas: int) -> Tensor:
        return self.decoder(code[:, 0]).reshape(-1, *self.shape)

    def halves(self, length_index: int) -> tuple[nn.Module, nn.Module]:
        return self.encoder, self.decoder
