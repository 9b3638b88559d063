"""SCEnet's divide and conquer (eqs. 5 to 11), and the decoders that go with it (Fig. 3)."""

import torch
from torch import Tensor, nn

from csifeed.schemes.networks.blocks import Correction, module_list
from csifeed.schemes.networks.codewords.codec import WarmCodec, set_identity

RATIOS = (2, 4, 8, 16)
# Eq. (12).
LOSS_WEIGHTS = (30 / 39, 6 / 39, 2 / 39, 1 / 39)
SLOPE = 0.3


def same(inputs: int, outputs: int, kernel: tuple[int, int], stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, (1, stride), (kernel[0] // 2, kernel[1] // 2))


def refine_block(kernel: tuple[int, int], warm: bool) -> Correction:
    last = same(8, 1, kernel)
    if warm:
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)  # type: ignore[arg-type]
    block = Correction(
        *(same(1, 16, kernel), nn.LeakyReLU(SLOPE, inplace=True)),
        *(same(16, 8, kernel), nn.LeakyReLU(SLOPE, inplace=True), last),
    )
    # With so few channels, this layout spares the convolutions their reordering.
    return block.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class SegmentDecoder(nn.Module):
    def __init__(
        self, values: int, shape: tuple[int, int], kernel: tuple[int, int], blocks: int, warm: bool
    ):
        super().__init__()
        self.shape, self.rowwise, size = shape, kernel[0] == 1, shape[0] * shape[1]
        self.expand, self.smooth = nn.Linear(values, size), same(1, 1, kernel)
        self.activation = nn.PReLU(init=1.0 if warm else SLOPE)
        self.blocks = nn.Sequential(*(refine_block(kernel, warm) for _ in range(blocks)))
        self.output = nn.Linear(size, size)
        if warm:
            set_identity(self.smooth, self.output)

    def forward(self, code: Tensor) -> Tensor:
        x = self.expand(code)
        # Kernels that lie along a row may take all of a channel's segments as one tall image.
        rows = self.shape[0] * (code.shape[1] if self.rowwise else 1)
        image = self.blocks(self.activation(self.smooth(x.reshape(-1, 1, rows, self.shape[1]))))
        return self.output(image.reshape(x.shape))


class SegmentedCodec(WarmCodec):
    """Real and imaginary parts of each `segment` antennas go through the same weights.

    Antennas are padded with zeros to whole segments, and taps to a multiple of 16.
    """

    def __init__(self, segment: int, taps: int, kernel: tuple[int, int], blocks: int, warm: bool):
        super().__init__()
        self.taps, self.shape = taps, (segment, taps + -taps % RATIOS[-1])
        self.size = self.shape[0] * self.shape[1]
        self.decoders = module_list(
            SegmentDecoder(self.size // ratio, self.shape, kernel, blocks, warm) for ratio in RATIOS
        )

    def code_shapes(self, antennas: int) -> list[tuple[int, int]]:
        return [(2 * -(-antennas // self.shape[0]), self.size // ratio) for ratio in RATIOS]

    def targets(self, x: Tensor) -> Tensor:
        padded = nn.functional.pad(
            x, (0, self.shape[1] - self.taps, 0, -x.shape[2] % self.shape[0])
        )
        return padded.flatten(1).unflatten(1, (-1, self.size))

    def decode(self, code: Tensor, length_index: int, antennas: int) -> Tensor:
        whole = self.decoders[length_index](code).flatten(1).unflatten(1, (2, -1, self.shape[1]))
        return whole[:, :, :antennas, : self.taps]

    def expansion(self, length_index: int) -> nn.Linear:
        return self.decoders[length_index].expand

    def delicate_parameters(self, length_index: int) -> list[nn.Parameter]:
        decoder = self.decoders[length_index]
        linear = [decoder.expand, decoder.smooth, decoder.activation, decoder.output]
        return [p for module in linear for p in module.parameters()]
