"""A user's own encoder and decoder as a scheme."""

import copy
from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from csifeed.arguments import checked
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.networks.codewords.plain import PlainCodec
from csifeed.schemes.networks.codewords.scheme import (
    CodewordScheme,
    CodewordSettings,
)
from csifeed.schemes.registry import register
from csifeed.training.loop import Recipe

Shape = tuple[int, int, int]
Network = nn.Module | Callable[[Shape, int], nn.Module]


class CustomSettings(CodewordSettings):
    window: Literal["auto", "paper", "none"] = "none"
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.0


@checked
def autoencoder(encoder: Network, decoder: Network, name: str = "autoencoder") -> type[Scheme]:
    """A scheme for `train`, with our quantiser, training loop, model file and export.

    Args:
        encoder: Maps real `[sample, 2, antenna, subcarrier]` (with `window="auto"`, delay taps) to
            `[sample, value]`. It is a module, which every fit copies, or a function
            `(shape, values) -> module`, which suits any data and report length.
        decoder: Likewise, and maps the values back.
        name: A model file stores it. To load the file, call this again or publish the result as an
            entry point.

    Example:
        >>> encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * 8 * 12, 16))
        >>> family = cf.autoencoder(encoder, torch.nn.Linear(16, 2 * 8 * 12), name="linear")
        >>> cf.train(training, family, steps=1).rates
        (64,)
    """

    class Custom(CodewordScheme):
        settings_type: ClassVar[type[Settings]] = CustomSettings
        multi_rate = False

        def _build(self, layout: Layout, settings: CustomSettings) -> PlainCodec:
            shape = (2, layout.array.antennas, self.window.taps)

            def made(network: Network) -> nn.Module:
                if isinstance(network, nn.Module):
                    return copy.deepcopy(network)
                return network(shape, self.values_in_report)

            return PlainCodec(made(encoder), made(decoder), shape)

        def _recipe(self, samples: int) -> Recipe:
            given = self.settings
            return Recipe(
                5000, given.batch_size, given.learning_rate, weight_decay=given.weight_decay
            )

    Custom.name = name
    Custom.made_of = (encoder, decoder)
    return register(Custom)
