"""A study's output folder, which a worse run must not replace."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from csifeed.errors import CsifeedError
from csifeed.studies.reporting.output import check_output, remove_results
from csifeed.studies.results import Results

INCOMPLETE = "incomplete"


def claim(out: Path, description: dict, force: bool) -> bool:
    """Refuse a folder with another study's results. Returns whether files may be replaced."""
    force = force or ((out / "results.json").is_file() and Results.load(out).study == description)
    check_output(out, force)
    return force


def save(results: Results, out: Path, force: bool, data: Any) -> None:
    folder = folder_for(results, out)
    results.save(folder, force or folder != out, data)
    if folder == out:
        remove_results(out / INCOMPLETE)


def folder_for(results: Results, out: Path) -> Path:
    """`out`, unless these results lack something and it holds some that are more complete."""
    with suppress(CsifeedError):
        if results.failures and len(Results.load(out).failures) < len(results.failures):
            return out / INCOMPLETE
    return out
