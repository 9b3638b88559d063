"""The data set of 3GPP's option 4-1, from which another party trains its own encoder."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout, LinkLayout
from csifeed.channels.links import Links
from csifeed.coding.codeword_quantizers import UniformQuantizer
from csifeed.errors import CsifeedError
from csifeed.handover.latents import Examples, Header, encoded, quantized_targets, sgcs_by_layer
from csifeed.handover.partner import Partner, train_partner
from csifeed.links.feedback import Feedback
from csifeed.links.rows import sampled_rows, spread_slots
from csifeed.models.factory import Trained
from csifeed.schemes.base import Scheme
from csifeed.schemes.networks.codewords.plain import PlainScheme
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import EXCHANGE
from csifeed.storage.tensor_file import read_tensors, write_tensors
from csifeed.tensors import rows_per_batch, seeded
from csifeed.training.run import TrainingRun

ALLOWED_LOSS = 0.01  # of SGCS
LEAST_SAMPLES, MEASURED_SAMPLES = 20, 2000
TRIED_NMSES_DB = range(0, -41, -1)


@dataclass(frozen=True)
class Exchange:
    """Target precoders, their unquantised latents, a pairing ID and each layer's targets.

    It holds no network. `export(..., exchange=True)` writes one.

    Example:
        >>> layers = cf.simulate("nr-uma", 200, array="1x4x2")
        >>> first = cf.train(layers, "reference-net", bits=32, width=16, steps=2)
        >>> partner = cf.Exchange.of(first, layers).train("transformer", width=16, steps=2)
        >>> partner.terminal.joined(cf.Station(first)).label
        'transformer into reference-net'
    """

    header: Header
    tensors: dict[str, Tensor]

    @classmethod
    @checked
    def of(cls, scheme: Trained, channels: Channels | Links, bits: int | None = None) -> Self:
        """For one report length of a network with Release 20's quantiser."""
        bits, link = (
            scheme.check_length(bits),
            scheme.link if isinstance(scheme, Feedback) else None,
        )
        network = _network_of(scheme)
        data: Any = scheme.on_scale(channels)  # type: ignore[arg-type]
        if link is None:
            h = data.gather()[:, None]
        else:
            h = sampled_rows(data, link, spread_slots(data.layout), len(data))[1].flatten(0, 1)
        if len(h) < LEAST_SAMPLES:
            raise CsifeedError(f"an exchange needs at least {LEAST_SAMPLES} samples, not {len(h)}")
        index = network.length_index(bits // h.shape[1])
        parts = zip(*map(quantized_targets, h.split(rows_per_batch(h[0].numel()))), strict=True)
        amplitudes, phases = map(torch.cat, parts)
        images = Examples(amplitudes, phases).images(network)
        latents = encoded(network, images, index)
        few = images[:MEASURED_SAMPLES], latents[:MEASURED_SAMPLES]
        own = sgcs_by_layer(network, *few, index)
        header = Header(
            pairing_id=scheme.fingerprint,
            layout=scheme.layout,
            link=link and link.replace(bits=(bits,)),
            window=network.settings.window,
            structure=network.structure.replace(
                bits=(bits // h.shape[1],), value_bits=network.quantizers[index].bits, uniform=True
            ),
            sgcs=own.tolist(),
            target_sgcs=(own - ALLOWED_LOSS).tolist(),
            target_latent_nmse_db=_tolerated_nmse_db(network, *few, index, own).tolist(),
        )
        tensors = {"amplitudes": amplitudes, "phases": phases, "latents": latents}
        if network.alignment:
            tensors["beams"] = network.alignment.beams.cpu()
        return cls(header, tensors)

    @checked
    def save(self, path: PathLike, force: bool = False) -> None:
        """Write it as safetensors. An existing file is replaced only with `force`."""
        write_tensors(path, EXCHANGE, self.header.model_dump(mode="json"), self.tensors, force)

    @classmethod
    @checked
    def load(cls, path: PathLike) -> Self:
        header, tensors = read_tensors(path, EXCHANGE)
        layout = (LinkLayout if header.get("link") else Layout).parse(header["layout"], str(path))
        return cls(Header.parse(header | {"layout": layout}, str(path)), tensors)

    @checked
    def train(
        self,
        scheme: str | type[Scheme] = "reference-net",
        *,
        minutes: float | None = None,
        steps: int | None = None,
        seed: int = 0,
        device: str | torch.device = "cpu",
        **settings: Any,
    ) -> Partner:
        """An encoder of this kind for the first party's decoder, and its check against the targets.

        `scheme` is `reference-net`, `transformer` or one from `autoencoder`. The rest is as in
        `train`.
        """
        run = TrainingRun.starting_now(minutes, steps, seed, device)
        return train_partner(self.header, self.tensors, scheme, settings, run)


def _network_of(scheme: Trained) -> PlainScheme:
    network = getattr(scheme.coder, "scheme", None) if isinstance(scheme, Feedback) else scheme
    if not (
        isinstance(network, PlainScheme) and isinstance(network.quantizers[0], UniformQuantizer)
    ):
        raise CsifeedError(
            "an exchange needs a network with Release 20's quantiser: reference-net, transformer, "
            "or your own with quantizer=cf.UniformQuantizer(2)"
        )
    if network.layout.kind != "eigenvector":
        raise CsifeedError(
            "an exchange holds precoders, so it needs a model for layers or eigenvectors"
        )
    if network.gain.bits or network.settings.swapping or network.pilot_spacing > 1:
        raise CsifeedError("an exchange has no place for gain_bits, swapping or pilot_spacing")
    return network


def _tolerated_nmse_db(
    network: PlainScheme, images: Tensor, latents: Tensor, index: int, own: Tensor
) -> Tensor:
    """For each layer, the most white noise on its latents that costs only the allowed loss."""
    noise = torch.randn(latents.shape, generator=seeded(0)) * latents.std((0, 2), keepdim=True)
    found = torch.full_like(own, torch.nan)
    for nmse_db in TRIED_NMSES_DB:
        sgcs = sgcs_by_layer(network, images, latents + 10 ** (nmse_db / 20) * noise, index)
        found[found.isnan() & (sgcs >= own - ALLOWED_LOSS)] = nmse_db
        if not found.isnan().any():
            break
    return found.nan_to_num(TRIED_NMSES_DB[-1])
