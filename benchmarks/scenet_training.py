"""Training SCEnet beside a literal Conv2d version: `python -m benchmarks.scenet_training`."""

import copy
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks.timing import timed
from csifeed.schemes.networks.codewords.scenet import SceNetCodec
from csifeed.schemes.networks.codewords.segments import LOSS_WEIGHTS

Network = Callable[[Tensor], list[Tensor]]


def literal_twin(codec: SceNetCodec) -> Network:
    """The same weights, run as the paper draws them: each segment is a K x taps image."""
    twin = copy.deepcopy(codec)
    for parameter in twin.parameters():
        parameter.data = torch.empty(parameter.shape).copy_(parameter.data)

    def network(x: Tensor) -> list[Tensor]:
        code, outputs = x.reshape(-1, 1, *twin.shape), []
        for block, decoder in zip(twin.encoder, twin.decoders, strict=True):
            code = block.filters(code)
            image = decoder.expand(code.flatten(1)).view(-1, 1, *twin.shape)
            image = decoder.activation(decoder.smooth(image))
            for refine in decoder.blocks:
                image = image + nn.Sequential.forward(refine, image)
            outputs.append(decoder.output(image.flatten(1)).view_as(x))
        return outputs

    return network


def step(network: Network, x: Tensor) -> None:
    pairs = zip(LOSS_WEIGHTS, network(x), strict=True)
    sum(weight * (x - estimate).square().sum() for weight, estimate in pairs).backward()


def main() -> None:
    codec = SceNetCodec(2, 32, blocks=5, dense=False, warm=False)

    def ours(x: Tensor) -> list[Tensor]:
        return [codec.decode(code, rate, 32) for rate, code in enumerate(codec.encode(x, 4))]

    print("batch  csifeed/s  literal/s  speed-up")
    for batch in (32, 200):  # ours, and the paper's
        x = torch.randn(batch, 2, 32, 32)
        fast, slow = (timed(partial(step, n, x), 5)[0] for n in (ours, literal_twin(codec)))
        print(f"{batch:5} {batch / fast:10.0f} {batch / slow:10.0f} {slow / fast:8.1f}x")


if __name__ == "__main__":
    main()
