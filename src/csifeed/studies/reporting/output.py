"""The files of a results folder."""

import io
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from csifeed.channels.dataset import Channels
from csifeed.channels.links import Links
from csifeed.storage.atomic import atomic, check_writable
from csifeed.studies.findings import METRICS, Findings
from csifeed.studies.reporting.data_plots import profile_figure
from csifeed.studies.reporting.page import render_page
from csifeed.studies.reporting.plots import STYLE, figures
from csifeed.studies.reporting.table_formats import as_csv, as_latex
from csifeed.studies.reporting.tables import all_tables

PAGE = "report.html"
FILES = (PAGE, "tables.tex", "results.csv", "results.json")
_PLOT = re.compile(rf"(cost|data|training|distribution|({'|'.join(METRICS)})-\d+)\.pdf")


def check_output(folder: Path, force: bool) -> None:
    for path in (*(folder / name for name in FILES), *_plots_in(folder)):
        check_writable(path, force)


def write_results(
    results: Findings, folder: Path, force: bool, data: Channels | Links | None
) -> Path:
    check_output(folder, force)
    plots = figures(results) | ({} if data is None else {"data": profile_figure(data)})
    texts = (
        render_page(results, {name: rendered(figure, "svg") for name, figure in plots.items()}),
        "\n".join(map(as_latex, all_tables(results))),
        as_csv(results),
        results.to_json(),
    )
    contents = {folder / f"plots/{name}.pdf": rendered(plot, "pdf") for name, plot in plots.items()}
    contents |= {folder / name: text.encode() for name, text in zip(FILES, texts, strict=True)}
    # All files are written before any moves into place, and the JSON moves first: it tells a
    # later run whose folder this is.
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(atomic(path, force)).write_bytes(content)
    for stale in set(_plots_in(folder)) - contents.keys():
        stale.unlink()
    return folder / PAGE


def remove_results(folder: Path) -> None:
    """Remove our own files, and the folder if it then is empty."""
    for path in (*(folder / name for name in FILES), *_plots_in(folder)):
        path.unlink(missing_ok=True)
    for path in (folder / "plots", folder):
        with suppress(OSError):
            path.rmdir()


def rendered(figure: Figure, kind: str) -> bytes:
    data = io.BytesIO()
    with matplotlib.rc_context(STYLE):
        figure.savefig(data, format=kind, dpi=110)
    return data.getvalue()


def _plots_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("plots/*.pdf") if _PLOT.fullmatch(path.name)]
