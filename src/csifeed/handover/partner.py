"""Training an encoder for a decoder that one has never seen, from an exchanged data set."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from csifeed.channels.layout import LinkLayout
from csifeed.errors import CsifeedError
from csifeed.handover.latents import Examples, Header, decoded, encoded, present, sgcs_by_layer
from csifeed.links.apart import Apart
from csifeed.links.feedback import Feedback
from csifeed.models.parts import Terminal
from csifeed.schemes.base import Scheme
from csifeed.schemes.factory import configure
from csifeed.schemes.networks.codewords.fitting import WARM_CHANNELS
from csifeed.schemes.networks.codewords.plain import PlainScheme
from csifeed.schemes.training_data import TrainingData
from csifeed.training.loop import optimize
from csifeed.training.run import TrainingRun

HELD_BACK, MOST_HELD_BACK = 0.1, 1000
# Of the latents' squared error, beside 1 - SGCS. It keeps the encoder from exploiting the ways in
# which its own decoder differs from the real one.
LATENT_WEIGHT = 1.0


@dataclass(frozen=True)
class Partner:
    """An encoder that was trained apart. Each list has an entry for each layer.

    `sgcs` is the first party's own, less what this encoder loses on the partner's decoder.
    """

    terminal: Terminal
    sgcs: list[float]
    target_sgcs: list[float]
    latent_nmse_db: list[float]
    target_latent_nmse_db: list[float]

    @property
    def meets_sgcs(self) -> bool:
        return all(a >= b for a, b in zip(self.sgcs, self.target_sgcs, strict=True))

    @property
    def meets_latent_nmse(self) -> bool:
        pairs = zip(self.latent_nmse_db, self.target_latent_nmse_db, strict=True)
        return all(a <= b for a, b in pairs)


def train_partner(
    header: Header,
    tensors: Mapping[str, Tensor],
    scheme: str | type[Scheme],
    settings: Mapping[str, Any],
    run: TrainingRun,
) -> Partner:
    latents = tensors["latents"]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        network = _untrained(header, tensors, scheme, settings).to(run.device)
        images = Examples(tensors["amplitudes"], tensors["phases"]).images(network)
        held = min(MOST_HELD_BACK, round(HELD_BACK * len(images)))
        _fit(network, images, latents, held, run)
    images, latents = images[:held], latents[:held]
    own = encoded(network, images, 0)
    lost = sgcs_by_layer(network, images, latents, 0) - sgcs_by_layer(network, images, own, 0)
    errors = ((own - latents).square().mean(2) * present(images)).sum(0) / present(images).sum(0)
    model: Any = network
    if header.link is not None:
        model = Feedback(header.layout, header.link, Apart(network, header.link, header.link.rank))  # type: ignore[arg-type]
    model.training_data = TrainingData(from_exchange=True)
    model.to(run.device).eval().requires_grad_(False).keep_fingerprint(header.pairing_id)
    return Partner(
        Terminal(model),
        # A gain on the stand-in need not carry over to the real decoder.
        sgcs=(torch.tensor(header.sgcs) - lost.clamp_min(0)).tolist(),
        target_sgcs=header.target_sgcs,
        latent_nmse_db=(10 * (errors / latents.var((0, 2))).log10()).tolist(),
        target_latent_nmse_db=header.target_latent_nmse_db,
    )


def _untrained(
    header: Header,
    tensors: Mapping[str, Tensor],
    scheme: str | type[Scheme],
    settings: Mapping[str, Any],
) -> PlainScheme:
    structure = header.structure
    fixed = {"bits": structure.bits, "value_bits": structure.value_bits, "window": header.window}
    fixed |= {"align": structure.alignment is not None, "mirror": False, "swapping": False}
    if given := settings.keys() & {*fixed, "taps", "offset", "gain_bits", "pilot_spacing"}:
        raise CsifeedError(f"the exchange decides {min(given)}; leave it out")
    family = configure(scheme, {})[0]
    if not issubclass(family, PlainScheme):
        raise CsifeedError("a partner's encoder is reference-net, transformer or from autoencoder")
    layout = header.layout.of_layers if isinstance(header.layout, LinkLayout) else header.layout
    network = family(layout, configure(scheme, {**settings, **fixed})[1], structure)  # type: ignore[arg-type]
    if network.codec.counts != [values := tensors["latents"].shape[2]]:
        raise CsifeedError(f"the encoder gives {network.codec.counts[0]} values, not {values}")
    if network.alignment:
        network.alignment.beams = tensors["beams"]
    return network


def _fit(
    network: PlainScheme, images: Tensor, latents: Tensor, held: int, run: TrainingRun
) -> None:
    """First a decoder that stands in for the real one, and then the encoder through it."""
    codec, shape = network.codec, images.shape[2:]
    quantizer: Any = network.quantizers[0]
    rows, usable = torch.cat([images.flatten(2), latents], 2), present(images)
    data = rows[held:][usable[held:]], rows[:held][usable[:held]]

    def parted(batch: Tensor) -> tuple[Tensor, Tensor]:
        return batch[:, : shape.numel()].unflatten(1, shape), batch[:, shape.numel() :]

    def decoder_loss(batch: Tensor, _: torch.Generator) -> Tensor:
        x, latent = parted(batch)
        return network.error(x, decoded(network, latent, 0)).mean()

    def encoder_loss(batch: Tensor, _: torch.Generator) -> Tensor:
        x, latent = parted(batch)
        (code,) = codec.encode(x, 1)
        error = network.error(x, codec.decode(quantizer(code), 0, shape[1])).mean()
        return error + LATENT_WEIGHT * (quantizer.latent(code[:, 0]) - latent).square().mean()

    codec.adapt(parted(data[0][:WARM_CHANNELS])[0])
    recipe = network.recipe(len(data[0]))
    optimize(codec.decoder, decoder_loss, *data, recipe, run.part(0.35), "stand-in decoder")
    codec.decoder.requires_grad_(False)
    optimize(codec.encoder, encoder_loss, *data, recipe, run, "encoder")
