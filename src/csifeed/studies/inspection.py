"""Describing any of our files."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from csifeed.channels.containers import SUFFIXES, variables_of
from csifeed.channels.dataset import Channels
from csifeed.channels.file import is_channel_file
from csifeed.channels.profiles import Profiles
from csifeed.errors import CsifeedError
from csifeed.schemes.base import listed
from csifeed.schemes.factory import load_scheme
from csifeed.schemes.report_file import ReportFile
from csifeed.storage.formats import CHANNELS, MODEL, REPORTS, RESULTS
from csifeed.storage.tensor_file import format_of
from csifeed.studies.answer import answer
from csifeed.studies.results import Results


def describe_file(path: Path) -> dict[str, Any]:
    """The facts of a data set, model, report file or result; of a foreign file, its variables."""
    if not path.exists():
        raise CsifeedError(f"{path}: no such file")
    if path.is_dir() or path.suffix == ".json":
        results = Results.load(path)
        counts = {"points": len(results.points), "failed jobs": len(results.failures)}
        about = {"title": results.title, "data": str(results.layout), "answer": answer(results)}
        return RESULTS.stamp(about | counts | results.environment)
    if is_channel_file(path):
        return CHANNELS.stamp(describe_channels(Channels.open(path)))
    if path.suffix.lower() in SUFFIXES:
        with variables_of(path) as variables:
            return {
                "format": "not csifeed's; import it",
                "variables": [*map(str, variables.values())],
            }
    if format_of(path) == REPORTS.name:
        file = ReportFile.load(path)
        facts = {key: getattr(file, key) for key in ("bits", "snr_db", "scheme", "model")}
        return REPORTS.stamp({"reports": len(file), **facts})
    scheme = load_scheme(path)
    cost = scheme.cost(scheme.rates[-1])
    return MODEL.stamp(
        {
            "scheme": scheme.name,
            "bits": listed(scheme.rates),
            "data": str(scheme.layout),
            "scale": scheme.layout.scale,
            "leaves out": scheme.up_to,
            "training channels": len(scheme.trained_on),
            **scheme.settings.model_dump(mode="json", exclude={"bits"}),
            **(asdict(cost) if cost else {}),
            "fingerprint": scheme.fingerprint,
        }
    )


def describe_channels(channels: Channels) -> dict[str, Any]:
    profiles = Profiles.of(channels)
    low, high = profiles.gains_db.quantile(torch.tensor([0.05, 0.95], dtype=torch.float64)).tolist()
    return {
        "channels": len(channels),
        **channels.layout.model_dump(mode="json"),
        "groups": None if channels.groups is None else len(channels.groups.unique()),
        "gain spread in dB, 5% to 95%": round(high - low, 1),
        "eigenvalues for 90% of the power": _needed(profiles.eigenvalues),
        "delay taps for 90% of the power": _needed(profiles.delays),
    }


def _needed(powers: torch.Tensor) -> int:
    return int((powers.sort(descending=True).values.cumsum(0) < 0.9 * powers.sum()).sum()) + 1
