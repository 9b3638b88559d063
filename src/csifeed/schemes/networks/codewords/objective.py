"""What the training of a codec minimises."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from csifeed.coding.codeword_quantizers import Quantizer
from csifeed.schemes.networks.codewords.codec import Codec

# Below so many channels for each length, every length gets the whole batch.
LEAST_SHARE = 8


@dataclass(frozen=True)
class Objective:
    """`weights` has one entry for each length. Without them, each counts in decibels and gets its
    own share of a batch, so that a step costs no more than for one length.
    """

    codec: Codec
    quantizers: Sequence[Quantizer]
    error: Callable[[Tensor, Tensor], Tensor]  # of each image and what was decoded
    weights: Sequence[float] | None
    own_loss: Callable[[Tensor, Tensor], Tensor] | None = None  # in place of the error
    added_loss: Callable[[Tensor, Tensor, int], Tensor] | None = None  # at a length's index
    observe: Callable[[Tensor, torch.Generator], Tensor] = lambda x, _: x

    def loss(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        shared = self.weights is None and len(batch) >= LEAST_SHARE * len(self.quantizers)
        return self._loss(batch, generator, shared)

    def validation_loss(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        return self._loss(batch, generator, shared=False)

    def error_db(self, batch: Tensor, generator: torch.Generator) -> Tensor:
        """In decibels, so that a checkpoint suits all lengths and not the shortest alone."""
        pairs, _ = self._run(batch, generator, shared=False)
        errors = torch.stack([self.error(*pair).mean() for pair in pairs])
        return 10 * errors.clamp_min(1e-12).log10().mean()

    def _loss(self, batch: Tensor, generator: torch.Generator, shared: bool) -> Tensor:
        pairs, penalty = self._run(batch, generator, shared)
        losses = torch.stack([(self.own_loss or self.error)(*pair).mean() for pair in pairs])
        if self.added_loss is not None:
            penalty += sum(self.added_loss(*p, n).mean() for n, p in enumerate(pairs)) / len(pairs)
        if self.weights is not None:
            return losses @ losses.new_tensor(self.weights) + penalty
        in_decibels = len(losses) > 1 and self.own_loss is None
        return (losses.clamp_min(1e-12).log() if in_decibels else losses).mean() + penalty

    def _run(
        self, batch: Tensor, generator: torch.Generator, shared: bool
    ) -> tuple[list[tuple[Tensor, Tensor]], Tensor | float]:
        """For each length the images and what was decoded, and the quantisers' penalty."""
        x, count = batch.float(), len(self.quantizers)
        codes, images = self.codec.encode(self.observe(x, generator), count), [x] * count
        if shared:
            codes = [code.tensor_split(count)[n] for n, code in enumerate(codes)]
            images = list(x.tensor_split(count))
        quantized = [quantize(code) for quantize, code in zip(self.quantizers, codes, strict=True)]
        triples = zip(self.quantizers, codes, quantized, strict=True)
        penalty = sum(quantizer.penalty(*pair) for quantizer, *pair in triples) / count
        return list(
            zip(images, self.codec.decode_each(quantized, x.shape[2]), strict=True)
        ), penalty
