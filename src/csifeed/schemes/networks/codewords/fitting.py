"""Training a codec through its quantisers, from a warm start or a cold one."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from csifeed.algebra.principal import inverse_norms
from csifeed.coding.codeword_quantizers import Quantizer
from csifeed.coding.trained_quantizer import GAUSSIAN_LOSS, TrainedQuantizer
from csifeed.schemes.networks.codewords.codec import Codec, WarmCodec, fit_expansion
from csifeed.schemes.networks.codewords.objective import Objective
from csifeed.tensors import rows_per_batch, seeded
from csifeed.training.loop import Recipe, optimize
from csifeed.training.run import TrainingRun

log = logging.getLogger(__name__)

WARM_CHANNELS = 30_000
# Learning rates after a warm start, over that of the layers which start from zero.
ENCODER_RATE, DELICATE_RATE = 0.003, 0.03


def start_codec(
    objective: Objective, x: Tensor, recipe: Recipe, warm: bool, run: TrainingRun
) -> list[dict[str, Any]] | None:
    """Set a codec up from the training images `x`. A warm start returns parameter groups."""
    codec, quantizers, x = objective.codec, objective.quantizers, x[:WARM_CHANNELS].float()
    codec.adapt(x)
    if warm:
        assert isinstance(codec, WarmCodec)
        return _warm_start(codec, quantizers, x, recipe, run.part(0.3))
    _calibrate(codec.train(), quantizers, objective.observe(_few(x, run), seeded(run.seed)))
    return None


def train_codec(
    objective: Objective,
    trained: nn.Module,
    data: tuple[Tensor, Tensor],
    recipe: Recipe,
    run: TrainingRun,
    title: str,
    parameters: list[dict[str, Any]] | None = None,
) -> None:
    """The gradient steps on the training and validation images. Only `trained` changes."""
    judge = objective.error_db if objective.own_loss is None else objective.validation_loss
    optimize(
        trained, objective.loss, *data, recipe, run, title, parameters, judge, objective.error_db
    )


def _few(x: Tensor, run: TrainingRun) -> Tensor:
    return x[: rows_per_batch(x[0].numel(), 2**23)].to(run.device)


@torch.no_grad()
def _calibrate(codec: Codec, quantizers: Sequence[Quantizer], x: Tensor) -> None:
    codes = zip(*(codec.encode(batch, len(quantizers)) for batch in x.split(256)), strict=True)
    for quantizer, parts in zip(quantizers, codes, strict=True):
        quantizer.calibrate(torch.cat(parts))


def _warm_start(
    codec: WarmCodec, quantizers: Sequence[Quantizer], x: Tensor, recipe: Recipe, run: TrainingRun
) -> list[dict[str, Any]]:
    """Solve for the best linear codec, and return parameter groups that will not undo it."""
    first, length_count = quantizers[0], len(quantizers)
    noise = (
        GAUSSIAN_LOSS / first.levels.shape[1] ** 2 if isinstance(first, TrainedQuantizer) else 1e-7
    )
    codec.eval()
    for quantizer in quantizers:
        quantizer.eval()
    batches = x.split(256)
    scales = [inverse_norms(batch)[:, None, None].to(run.device) for batch in batches]
    pairs = list(zip(batches, scales, strict=True))
    codec.start_encoder(lambda: (codec.targets(b.to(run.device)) * s for b, s in pairs), noise, run)
    _calibrate(codec, quantizers, _few(x, run))
    groups: list[dict[str, Any]] = []
    with torch.no_grad():
        codes = [codec.encode(batch.to(run.device), length_count) for batch in batches]
        for length_index, quantize in enumerate(quantizers):
            rows = (
                (quantize(code[length_index]) * scale, codec.targets(batch.to(run.device)) * scale)
                for code, (batch, scale) in zip(codes, pairs, strict=True)
            )
            left = fit_expansion(codec.expansion(length_index), rows)
            log.debug("warm start, rate %d: %.2f dB", length_index, 10 * math.log10(left))
            # A step of Adam adds noise, which must stay below the error that is left.
            gentle = recipe.learning_rate * min(1.0, 10 * math.sqrt(left))
            delicate = set(codec.delicate_parameters(length_index))
            decoder = list(codec.halves(length_index)[1].parameters())
            groups.append({"params": [p for p in decoder if p not in delicate], "lr": gentle})
            groups.append(
                {"params": [p for p in decoder if p in delicate], "lr": gentle * DELICATE_RATE}
            )
    encoder = list(codec.halves(length_count - 1)[0].parameters())
    return [*groups, {"params": encoder, "lr": recipe.learning_rate * ENCODER_RATE}]
