"""Tables as text, LaTeX and CSV. Labels stay text in each."""

import csv
import io

from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from csifeed.studies.axes import AXES
from csifeed.studies.findings import Findings
from csifeed.studies.reporting.tables import Table

_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
}


def as_text(table: Table) -> str:
    rendered = RichTable(box=None, pad_edge=False)
    for index, heading in enumerate(table.headings):
        rendered.add_column(
            Text(heading), justify="left" if index < table.text_columns else "right"
        )
    for row in table.rows:
        rendered.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=1000, color_system=None).print(rendered)
    return text.getvalue().rstrip()


def as_latex(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    body = [line(table.headings), r"\hline", *map(line, table.rows)]
    start = [f"% {table.title}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    return "\n".join([*start, *body, r"\hline", r"\end{tabular}", ""])


def as_csv(results: Findings) -> str:
    """One row for each point and metric, with plain numbers."""
    fields = ["label", "scheme", "precoder", *AXES, "bits_verified"]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    paired = ["baseline", "difference", "difference_low", "difference_high"]
    writer.writerow([*fields, "normalize", "metric", "mean", "low", "high", *paired])
    for point in results.points:
        for name, estimate in point.metrics.items():
            row = [getattr(point, field) for field in fields]
            row += [results.layout.normalize, name, *dict(estimate).values()]
            if point.baseline is not None and name in point.differences:
                row += [
                    results.points[point.baseline].line,
                    *dict(point.differences[name]).values(),
                ]
            else:
                row += [None] * len(paired)
            writer.writerow(map(_inert, row))
    return text.getvalue()


def _inert(cell: object) -> object:
    """Keep a spreadsheet from running a label as a formula."""
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell
