"""Network pieces that several families use."""

from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def residual_mlp(inputs: int, width: int, outputs: int, blocks: int) -> nn.Sequential:
    def block() -> Residual:
        return Residual(
            nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width)
        )

    return nn.Sequential(
        nn.Linear(inputs, width), *(block() for _ in range(blocks)), nn.Linear(width, outputs)
    )
