"""A Lloyd quantiser for each position of a codeword, which follows the codeword in training."""

import torch
from torch import Tensor

from csifeed.coding.codeword_quantizers import Quantizer
from csifeed.coding.quantizers import lloyd, nearest

MOMENTUM = 0.05
DAMPING = 1 / MOMENTUM  # levels follow the codeword as slowly as its mean does
# The squared error of b-bit Lloyd quantisation of a unit Gaussian is about this over 4^b.
GAUSSIAN_LOSS = 2.5


class TrainedQuantizer(Quantizer):
    """Codewords are `[..., position]`."""

    levels: Tensor  # [position, level], for values less their mean and over their deviation
    mean: Tensor
    deviation: Tensor

    def __init__(self, positions: int, bits: int) -> None:
        super().__init__(bits)
        self.register_buffer("levels", torch.zeros(positions, 2**bits))
        self.register_buffer("mean", torch.zeros(positions))
        self.register_buffer("deviation", torch.ones(positions))

    def calibrate(self, code: Tensor) -> None:
        values = code.flatten(0, -2)
        self.mean, self.deviation = values.mean(0), values.std(0, correction=0) + 1e-9
        self.levels = lloyd(self._standard(code), self.levels.shape[1])

    def indices(self, code: Tensor) -> Tensor:
        return nearest(self._standard(code), self.levels).T.reshape(code.shape)

    def values(self, indices: Tensor) -> Tensor:
        rows = torch.arange(len(self.levels), device=indices.device) * self.levels.shape[1]
        return self.levels.flatten()[indices + rows] * self.deviation + self.mean

    def forward(self, code: Tensor) -> Tensor:
        """The quantised codeword. In training, gradients pass as through added noise.

        Otherwise the levels stay as they are, and gradients pass straight through.
        """
        if not self.training:
            return super().forward(code)
        flat = code.flatten(0, -2)
        deviation = (flat.var(0, correction=0) + 1e-18).sqrt()
        with torch.no_grad():
            self.mean.lerp_(flat.mean(0), MOMENTUM)
            self.deviation.lerp_(deviation, MOMENTUM)
            standard = self._standard(code)
            chosen = nearest(standard, self.levels)
            # Online Lloyd: a level moves by its members' mean error, in proportion to their share.
            misses = standard - self.levels.gather(1, chosen)
            pull = torch.zeros_like(self.levels).scatter_add_(1, chosen, misses)
            members = torch.zeros_like(self.levels).scatter_add_(1, chosen, torch.ones_like(misses))
            self.levels = (
                (self.levels + pull / (members + DAMPING * len(flat) / pull.shape[1])).sort().values
            )
            error = -misses.T.reshape(code.shape) * self.deviation / deviation
        # The error grows with the codeword's spread, and the encoder should know it.
        return code + error * deviation

    def _standard(self, code: Tensor) -> Tensor:
        return ((code - self.mean) / self.deviation).flatten(0, -2).T
