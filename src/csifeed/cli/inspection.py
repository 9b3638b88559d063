"""Describing any of our files."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import torch

from csifeed.channels.dataset import Channels
from csifeed.channels.file import HEADER, is_channel_file, is_link_file
from csifeed.channels.layout import parse_layout
from csifeed.channels.links import Links
from csifeed.channels.profiles import Profiles
from csifeed.channels.readers.containers import SUFFIXES, files_in, variables_of
from csifeed.errors import CsifeedError
from csifeed.handover.exchange import Exchange
from csifeed.handover.report_file import ReportFile
from csifeed.models.factory import load_scheme
from csifeed.schemes.model import listed
from csifeed.storage.formats import EXCHANGE, EXPORT, PART, REPORTS
from csifeed.storage.tensor_file import format_of, read_tensors
from csifeed.studies.reporting.answer import answer
from csifeed.studies.results import Results

_STAMP = ("format", "version")


def describe_file(path: Path) -> dict[str, Any]:
    """The facts of a data set, model, report file or result; of a foreign file, its variables."""
    if not path.exists():
        raise CsifeedError(f"{path}: no such file")
    if path.is_dir():
        ours = [path / name for name in ("results.json", "export.json") if (path / name).exists()]
        return describe_file(ours[0]) if ours else _describe_folder(path)
    if path.suffix == ".json":
        return _describe_json(path)
    if is_channel_file(path):
        facts = describe_channels(Links.open(path) if is_link_file(path) else Channels.open(path))
        with h5py.File(path) as file:
            return {key: json.loads(file.attrs[HEADER])[key] for key in _STAMP} | facts
    if path.suffix.lower() in SUFFIXES:
        with variables_of(path) as variables:
            return {
                "format": "not csifeed's",
                "variables": [*map(str, variables.values())],
                "next": f"csifeed import {shlex.quote(str(path))} --axes ... --out set.h5",
            }
    stamp = dict(zip(_STAMP, format_of(path), strict=True))
    if stamp["format"] == REPORTS.name:
        reports = ReportFile.load(path)
        facts = {key: getattr(reports, key) for key in ("bits", "snr_db", "scheme", "model")}
        return stamp | {"reports": len(reports), **facts}
    if stamp["format"] == EXCHANGE.name:
        exchange = Exchange.load(path)
        facts = {"pairing ID": exchange.header.pairing_id, "data": str(exchange.header.layout)}
        facts["samples, layers, latents"] = list(exchange.tensors["latents"].shape)
        return stamp | facts | {"target SGCS": exchange.header.target_sgcs}
    if stamp["format"] == PART.name:
        header, _ = read_tensors(path, PART)
        facts = {key: header[key] for key in ("end", "scheme", "fingerprint")}
        return stamp | facts | {"data": str(parse_layout(header["layout"], str(path)))}
    scheme = load_scheme(path)
    cost = scheme.cost(scheme.rates[-1])
    return stamp | (
        {
            "scheme": scheme.name,
            "bits": listed(scheme.rates),
            "data": str(scheme.layout),
            "scale": scheme.layout.scale,
            "leaves out": scheme.up_to,
            "training channels": len(scheme.trained_on),
            **(scheme.link.model_dump(exclude={"bits"}) if hasattr(scheme, "link") else {}),
            **scheme.settings.model_dump(mode="json", exclude={"bits"}),
            **(
                scheme.structure.model_dump(mode="json", exclude={"bits"})
                if scheme.structure
                else {}
            ),
            **(asdict(cost) if cost else {}),
            "warnings": list(scheme.training_data.warnings) or None,
            "fingerprint": scheme.fingerprint,
        }
    )


def _describe_folder(folder: Path) -> dict[str, Any]:
    files = files_in(folder)
    first = describe_file(files[0])
    if "variables" not in first:
        return {"format": "a folder of csifeed's data sets", "files": [file.name for file in files]}
    return {
        "format": "a folder of files that are not csifeed's",
        "files": len(files),
        "first file": files[0].name,
        "variables": first["variables"],
        "next": f"csifeed import {shlex.quote(str(folder))} --axes ... --out set.h5, with the axes "
        "of one file",
    }


def _describe_json(path: Path) -> dict[str, Any]:
    try:
        stamped = json.loads(path.read_bytes())
        stamp = {key: stamped[key] for key in _STAMP}
    except (ValueError, LookupError, TypeError) as error:
        raise CsifeedError(f"{path} holds neither csifeed's results nor an export") from error
    if stamp["format"] == EXPORT.name:
        facts = EXPORT.open(stamped, path)
        shown = {key: facts[key] for key in ("scheme", "model", "bits", "snr_db")}
        return stamp | shown | {"data": str(parse_layout(facts["layout"], str(path)))}
    results = Results.load(path)
    counts = {"points": len(results.points), "failed jobs": len(results.failures)}
    about = {"title": results.title, "data": str(results.layout), "answer": answer(results)}
    return stamp | about | counts | {"warnings": results.warnings or None} | results.environment


def describe_channels(channels: Channels | Links) -> dict[str, Any]:
    profiles = Profiles.of(channels)
    low, high = profiles.gains_db.quantile(torch.tensor([0.05, 0.95], dtype=torch.float64)).tolist()
    return {
        type(channels).__name__.lower(): len(channels),
        **channels.layout.model_dump(mode="json"),
        "nulls": list(channels.layout.nulls) or None,
        "warnings": list(channels.warnings) or None,
        "groups": None if channels.groups is None else len(channels.groups.unique()),
        "gain spread in dB, 5% to 95%": round(high - low, 1),
        "eigenvalues for 90% of the power": _needed(profiles.eigenvalues),
        "delay taps for 90% of the power": _needed(profiles.delays),
    }


def _needed(powers: torch.Tensor) -> int:
    return int((powers.sort(descending=True).values.cumsum(0) < 0.9 * powers.sum()).sum()) + 1
