"""Training a scheme, and loading one from its file."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from csifeed.arguments import checked
from csifeed.channels.dataset import Channels
from csifeed.channels.identity import row_keys
from csifeed.channels.layout import Layout
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import check_pilots
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.registry import scheme_class, scheme_names
from csifeed.schemes.training_data import TrainingData
from csifeed.storage.atomic import PathLike
from csifeed.storage.formats import MODEL
from csifeed.storage.tensor_file import read_tensors
from csifeed.training.budget import Budget, usable_device

VALIDATION_FRACTION, VALIDATION_ROWS = 0.1, 4000


@checked
def train(
    channels: Channels,
    scheme: str | type[Scheme] | None = None,
    *,
    bits: int | Sequence[int] | None = None,
    pilots: int | None = None,
    validation: Channels | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    **settings: Any,
) -> Scheme:
    """Fit a scheme to `channels`; with no name, our best one for this kind of data.

    Further keywords are the scheme's own settings. A part of the channels is held back to choose
    checkpoints and settings, unless `validation` is given. `minutes` is a wall-clock budget;
    `steps` with `seed` repeats a run exactly.
    """
    budget = Budget.starting_now(minutes, steps, seed, device)
    family, parsed = configure(scheme, {"bits": bits, "pilots": pilots, **settings})
    return fit_scheme(family, parsed, channels, validation, budget)


def fit_scheme(
    family: type[Scheme],
    settings: Settings,
    channels: Channels,
    validation: Channels | None,
    budget: Budget,
) -> Scheme:
    if not len(channels) or (validation is not None and not len(validation)):
        raise CsifeedError("there are no channels to train or to validate on")
    training_data = TrainingData.of(channels)
    check_pilots(getattr(settings, "pilots", None), channels.array)
    seen = [row_keys(channels)] if family.learns else [torch.zeros(0, dtype=torch.int64)]
    if not family.learns:
        validation = channels if validation is None else validation
    elif validation is None:
        held = min(VALIDATION_FRACTION, VALIDATION_ROWS / max(len(channels), 1))
        channels, validation = _hold_back(channels, held, budget.seed)
        training_data = training_data.replace(warnings=channels.warnings)
    else:
        validation = validation.scaled_like(channels.layout)
        training_data.check_set(validation)
        seen.append(row_keys(validation))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(budget.seed)
        model = family.fit(channels, validation, settings, budget)
    model.trained_on, model.training_data = torch.cat(seen).unique(), training_data
    return model.to(budget.device).eval().requires_grad_(False)


def _hold_back(channels: Channels, share: float, seed: int) -> tuple[Channels, ...]:
    if channels.groups is None or len(channels.groups.unique()) > 1:
        return channels.split(seed, (1 - share, share))
    # Within one group, the end of the track is least like the rest.
    end = len(channels) - max(1, round(share * len(channels)))
    return channels[: max(1, end)], channels[end:]


def configure(
    scheme: str | type[Scheme] | None, settings: Mapping[str, Any]
) -> tuple[type[Scheme], Settings]:
    """The family that a name stands for, and its checked settings."""
    given = {key: value for key, value in settings.items() if value is not None}
    scheme = scheme or ("pilot-mixture" if "pilots" in given else "tap-mixture")
    family = scheme_class(scheme) if isinstance(scheme, str) else scheme
    if "pilots" in given and "pilots" not in family.settings_type.model_fields:
        raise CsifeedError(
            f"{family.name} sees every antenna; leave out pilots or, in a study, give this scheme "
            'pilots = "all"'
        )
    parsed = family.settings_type.parse(given, family.name)
    if len(parsed.bits) > 1 and not family.multi_rate:
        raise CsifeedError(f"a {family.name} model serves one report length; train one for each")
    return family, parsed


@checked
def load_scheme(path: PathLike, device: str | torch.device = "cpu") -> Scheme:
    """Read a model that `Scheme.save` wrote."""
    header, tensors = read_tensors(path, MODEL)
    if header["scheme"] not in scheme_names():
        raise CsifeedError(
            f"{path} holds the scheme {header['scheme']!r}, which is not known here; import the "
            "module that defines it first, or install the package that publishes it"
        )
    family = scheme_class(header["scheme"])
    layout = Layout.parse(header["layout"], str(path))
    with torch.random.fork_rng(devices=[]):
        model = family(layout, family.settings_type.parse(header["settings"], str(path)))
    model.trained_on = tensors["trained_on"]
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        raise CsifeedError(f"{path} does not hold the tensors of a {family.name} model") from error
    model.training_data = TrainingData.parse(header["training"], str(path))
    model.keep_fingerprint(header["fingerprint"])
    return model.to(usable_device(device)).eval().requires_grad_(False)
