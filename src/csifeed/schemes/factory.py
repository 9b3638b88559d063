"""Fitting a scheme to channels, and building one from a file's header."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch

from csifeed.channels.dataset import Channels
from csifeed.channels.identity import row_keys
from csifeed.channels.layout import Layout
from csifeed.channels.sets import ChannelSet
from csifeed.errors import CsifeedError
from csifeed.estimation.pilots import check_pilots
from csifeed.schemes.base import Scheme, Settings
from csifeed.schemes.registry import BUILT_IN, scheme_class, scheme_names
from csifeed.schemes.training_data import TrainingData
from csifeed.storage.atomic import PathLike
from csifeed.training.run import TrainingRun

Data = TypeVar("Data", bound=ChannelSet)

VALIDATION_FRACTION, VALIDATION_ROWS = 0.1, 4000
HELD_BACK_RUNS = 5


def fit_scheme(
    family: type[Scheme],
    settings: Settings,
    channels: Channels,
    validation: Channels | None,
    run: TrainingRun,
) -> Scheme:
    if not len(channels) or (validation is not None and not len(validation)):
        raise CsifeedError("there are no channels to train or to validate on")
    training_data = TrainingData.of(channels)
    check_pilots(getattr(settings, "pilots", None), channels.array)
    seen = [row_keys(channels)] if family.learns else [torch.zeros(0, dtype=torch.int64)]
    if not family.learns:
        validation = channels if validation is None else validation
    elif validation is None:
        channels, validation = hold_back(channels, run.seed)
        training_data = training_data.replace(warnings=channels.warnings)
    else:
        validation = validation.scaled_like(channels.layout)
        training_data.check_set(validation)
        seen.append(row_keys(validation))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        model = family.fit(channels, validation, settings, run)
    training_data = training_data.replace(curves=tuple(run.curves))
    model.trained_on, model.training_data = torch.cat(seen).unique(), training_data
    return model.to(run.device).eval().requires_grad_(False)


def hold_back(channels: Data, seed: int) -> tuple[Data, ...]:
    """Training and validation channels."""
    share = min(VALIDATION_FRACTION, VALIDATION_ROWS / max(len(channels), 1))
    if channels.groups is None or len(channels.groups.unique()) > 1:
        # Neighbouring rows of a measurement are alike, and would flatter the fit if parted.
        in_runs = channels.groups is None and channels.layout.origin == "imported"
        return channels.split(
            seed, (1 - share, share), round(HELD_BACK_RUNS / share) if in_runs else None
        )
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
    if "name" not in vars(family) or (
        family.name in BUILT_IN and family is not scheme_class(family.name)
    ):
        raise CsifeedError(f"give {family.__name__} a name of its own, by which its files are read")
    if "pilots" in given and "pilots" not in family.settings_type.model_fields:
        raise CsifeedError(
            f"{family.name} sees every antenna; leave out pilots or, in a study, give this scheme "
            'pilots = "all"'
        )
    parsed = family.settings_type.parse(given, family.name)
    if len(parsed.bits) > 1 and not family.multi_rate:
        raise CsifeedError(f"a {family.name} model serves one report length; train one for each")
    return family, parsed


def empty_model(header: Mapping[str, Any], path: PathLike) -> Scheme:
    """The model that a file's header describes, without its tensors."""
    if header["scheme"] not in scheme_names():
        raise CsifeedError(
            f"{path} holds the scheme {header['scheme']!r}, which is not known here; import the "
            "module that defines it first, or install the package that publishes it"
        )
    family, what = scheme_class(header["scheme"]), str(path)
    records: list[Any] = [family.settings_type.parse(header["settings"], what)]
    if family.structure_type is not None:
        records.append(family.structure_type.parse(header["structure"], what))
    with torch.random.fork_rng(devices=[]):
        return family(Layout.parse(header["layout"], what), *records)
