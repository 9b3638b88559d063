"""A user's own encoder and decoder as a scheme."""

import copy
import sys
from collections.abc import Callable
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import nn

from csifeed.arguments import checked
from csifeed.channels.layout import Layout
from csifeed.schemes.base import Scheme, Settings, require_bits
from csifeed.schemes.codewords.plain import PlainCodec
from csifeed.schemes.codewords.scheme import CodewordScheme, CodewordSettings, values_within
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

    The encoder maps real `[sample, 2, antenna, subcarrier]` (with `window="auto"`, delay taps) to
    `[sample, value]`, and the decoder maps that back. Each is a module, which every fit copies,
    or a function `(shape, values) -> module`, which suits any data and budget. A model file stores
    `name`; to load it, call this again or publish the result as an entry point.
    """

    def build(network: Network, shape: Shape, settings: CustomSettings) -> nn.Module:
        if isinstance(network, nn.Module):
            return copy.deepcopy(network)
        require_bits(settings, name)
        return network(shape, values_within(settings))

    class Custom(CodewordScheme):
        settings_type: ClassVar[type[Settings]] = CustomSettings
        multi_rate = False

        def _build(self, layout: Layout, settings: CustomSettings) -> PlainCodec:
            shape = (2, layout.array.antennas, self.window.taps)
            return PlainCodec(
                build(encoder, shape, settings), build(decoder, shape, settings), shape
            )

        def _recipe(self, samples: int) -> Recipe:
            given = self.settings
            return Recipe(
                5000, given.batch_size, given.learning_rate, weight_decay=given.weight_decay
            )

    Custom.name = name
    # A study's cache watches the code of the module that a scheme comes from.
    Custom.__module__ = sys._getframe(2).f_globals["__name__"]
    return register(Custom)
