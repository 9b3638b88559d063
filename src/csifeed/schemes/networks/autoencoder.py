"""A user's own encoder and decoder as a scheme."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import create_model
from torch import nn

from csifeed.arguments import checked
from csifeed.coding.codeword_quantizers import Quantizer
from csifeed.schemes.base import Scheme
from csifeed.schemes.networks.codewords.own import OwnNetwork, OwnSettings
from csifeed.schemes.registry import check_name

Network = nn.Module | Callable[..., nn.Module]


@checked
def autoencoder(
    encoder: Network,
    decoder: Network,
    name: str = "autoencoder",
    *,
    loss: Callable | None = None,
    settings: Mapping[str, Any] | None = None,
    quantizer: Quantizer | Callable[..., Quantizer] | None = None,
) -> type[Scheme]:
    """A scheme for `train`, with our front end, training loop, model file and export.

    Args:
        encoder: Maps real `[sample, 2, antenna, subcarrier]` (with `pilots`, pilots for antennas;
            with `window="auto"`, delay taps) to `[sample, value]`. It is a module, which every fit
            copies, or a function `(shape, values) -> module`. Two functions suit any data, and
            make one model for several report lengths.
        decoder: Likewise, and maps the values back. It may also return a factor F
            `[sample, 2, antenna, rank]`; the belief's covariance is then F F^H and a white part.
        name: A model file stores it. To load the file, call this again or publish the result as an
            entry point.
        loss: A function `(target, estimate)` of two such real tensors, which gives a value for
            each sample or their mean. By default it is the NMSE, or 1 - SGCS for eigenvectors.
        settings: New settings with their defaults, and other defaults for ours. Each of your
            functions gets the settings that it names as arguments.
        quantizer: A `Quantizer`, or a function that makes one. By default each value has a Lloyd
            quantiser of `value_bits` bits.

    Example:
        >>> encoder = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(2 * 8 * 12, 16))
        >>> family = cf.autoencoder(encoder, torch.nn.Linear(16, 2 * 8 * 12), name="linear")
        >>> cf.train(training, family, steps=1).rates
        (64,)
    """
    check_name(name)
    fields: dict[str, Any] = {key: (_type(key, v), v) for key, v in (settings or {}).items()}
    settings_type = create_model(
        "Settings", __base__=OwnSettings, __cls_kwargs__={"validate_default": True}, **fields
    )
    parts = {"encoder": encoder, "decoder": decoder, "loss": loss, "quantizer": quantizer}
    members = {"name": name, "settings_type": settings_type, "parts": parts, "__module__": __name__}
    members["made_of"] = tuple(part for part in parts.values() if part is not None)
    members["multi_rate"] = not any(isinstance(part, nn.Module) for part in (encoder, decoder))
    return type("Autoencoder", (OwnNetwork,), members)


def _type(key: str, default: Any) -> Any:
    if (field := OwnSettings.model_fields.get(key)) is not None:
        return Annotated[(field.annotation, None, *field.metadata)]
    return Any if default is None else type(default)
