"""The figures of a study. A scheme keeps its colour and marker in all of them."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter, NullLocator

from csifeed.studies.axes import AXES, caption
from csifeed.studies.findings import METRICS, Findings, Point

STYLE: Any = {
    "text.parse_math": False,  # a label with dollar signs is text
    "font.size": 11,
    "axes.grid": True,
    "grid.alpha": 0.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.hashsalt": "csifeed",
}
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#6a3d9a", "#8c564b", "#a6a600", "#e7298a", "#1b4f4f"),
)
MARKERS = "osD^vPX"
DASHES = ("-", "--", ":", "-.")
FILLS = ("full", "none", "left", "top")
MOST_FIGURES = 24
FAR_ABOVE = 2  # a reference so many times higher would press the other lines together
WIDTH = 5.8  # inches; at a phone's width the text is still 9 px high


def figures(results: Findings) -> dict[str, Figure]:
    """Each metric along each swept axis, by file name; with no sweep, a chart of the points."""
    present = [m for m in METRICS if any(m in p.metrics for p in results.points)]
    wanted = ["percent_of_perfect"] if results.target_percent else []
    wanted += [results.metric, "sum_rate", "nmse_db"]
    wanted += ["sgcs"] if results.layout.subcarriers > 1 else []
    made: dict[str, Figure] = {}
    with matplotlib.rc_context(STYLE):
        if "throughput" in present:
            made = {f"{m}-1": _uplink_figure(results, m) for m in ("throughput", "edge_throughput")}
            return made | {"distribution": _distribution_figure(results)}
        for metric in dict.fromkeys(m for m in wanted if m in present):
            points = [p for p in results.points if metric in p.metrics]
            views: list[Any] = list(_views(points)) or [(None, {}, points)]
            for number, (axis, fixed, shown) in enumerate(views[: MOST_FIGURES - len(made)], 1):
                made[f"{metric}-{number}"] = _figure(results, metric, axis, fixed, shown)
        costed = [p for p in results.points if p.cost and results.metric in p.metrics]
        if len({p.label for p in costed}) > 1:
            made["cost"] = _cost_figure(results, costed)
        if results.trainings:
            made["training"] = _training_figure(results)
    return made


def _views(points: list[Point]) -> Iterator[tuple[str, dict[str, Any], list[Point]]]:
    """Each axis that some line runs along, at each combination of the other axes."""
    values = {a: list(dict.fromkeys(p.sweep[a] for p in points if a in p.sweep)) for a in AXES}
    for axis in (name for name in AXES if AXES[name].plot_title):
        others = {name: swept for name, swept in values.items() if name != axis and swept}
        for combination in product(*others.values()):
            fixed = dict(zip(others, combination, strict=True))
            shown = [p for p in points if p.meets(fixed)]
            lines = _lines(shown, axis).values()
            if any(len({getattr(p, axis) for p in line}) > 1 for line in lines):
                yield axis, fixed, shown


def _lines(points: list[Point], axis: str | None) -> dict[str, list[Point]]:
    """A line whose length is its own, or that alone sees all antennas, says so in its name."""
    lines: dict[str, list[Point]] = {}
    few_pilots = any(point.pilots for point in points)
    for point in points:
        own_length = axis != "bits" and "bits" not in point.sweep and point.bits
        name = f"{point.line}, {point.bits} bits" if own_length else point.line
        if few_pilots and not point.pilots and not point.is_reference:
            name += ", all pilots"
        lines.setdefault(name, []).append(point)
    return lines


def _style(results: Findings, point: Point) -> dict[str, Any]:
    if point.is_reference:
        return {"color": "#555555", "linestyle": "--", "marker": None}
    labels = list(dict.fromkeys(p.label for p in results.points))
    precoders = list(dict.fromkeys(p.precoder for p in results.points if p.label == point.label))
    index, variant = labels.index(point.label), precoders.index(point.precoder)
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[variant % len(DASHES)],
        "fillstyle": FILLS[variant % len(FILLS)],
    }


def _values(points: list[Point], metric: str) -> tuple[np.ndarray, np.ndarray]:
    estimates = [point.metrics[metric] for point in points]
    margins = [0 if e.high is None else e.high - e.mean for e in estimates]
    return np.array([e.mean for e in estimates]), np.array(margins)


def _figure(
    results: Findings, metric: str, axis: str | None, fixed: dict[str, Any], points: list[Point]
) -> Figure:
    if axis is None:
        return _dot_figure(results, metric, points)
    handles: dict[str, Any] = {}
    figure = Figure(layout="constrained")
    plot = figure.subplots()
    for name, line in _lines(points, axis).items():
        style = _style(results, line[0])
        if getattr(line[0], axis) is None:
            level = line[0].metrics[metric]
            highest = max(p.metrics[metric].mean for p in points if p not in line)
            if line[0].is_reference and level.mean > FAR_ABOVE * highest > 0:
                handles[f"{name}: {level.mean:.1f}, above the plot"] = Line2D([], [], linestyle="")
            else:
                style["marker"] = None
                handles[name] = plot.axhline(level.mean, **style)
            continue
        line = sorted(line, key=lambda point: getattr(point, axis))
        x, (y, margin) = [getattr(point, axis) for point in line], _values(line, metric)
        handles[name] = plot.errorbar(x, y, margin, markersize=4.5, capsize=2, **style)
    for curve in (results.study or {}).get("published", []):
        if (curve["axis"], curve["metric"]) == (axis, metric):
            handles[curve["label"]] = plot.plot(curve["x"], curve["y"], "kx:")[0]
    if metric == "percent_of_perfect" and results.target_percent:
        handles["target"] = plot.axhline(results.target_percent, color="black", linestyle=":")
    _ticks(plot, axis, sorted({getattr(p, axis) for p in points} - {None}))
    plot.set(xlabel=AXES[axis].plot_title, ylabel=METRICS[metric].heading, title=caption(fixed))
    return _with_legend(figure, handles)


def _ticks(plot: Axes, axis: str, values: list[Any]) -> None:
    if axis == "bits" and values[-1] >= 12 * values[0]:
        plot.set_xscale("log", base=2)
        plot.xaxis.set_minor_locator(NullLocator())
        low, high = (values[0] - 1).bit_length(), values[-1].bit_length()
        values = [2**exponent for exponent in range(low, high)]
    elif len(values) > 1 and np.diff(values).min() < np.ptp(values) / 20:
        return  # their labels would overlap
    if len(values) <= 12:
        plot.set_xticks(values, [f"{value:g}" for value in values])


def _with_legend(figure: Figure, handles: dict[str, Any]) -> Figure:
    columns = 2 if max(map(len, handles)) <= 26 else 1
    figure.set_size_inches(WIDTH, 3.8 + 0.25 * -(-len(handles) // columns))
    # Matplotlib would drop a label that starts with an underscore.
    names = [f" {name}" for name in handles]
    figure.legend(handles.values(), names, loc="outside lower center", ncols=columns, frameon=False)
    return figure


def _dot_figure(results: Findings, metric: str, points: list[Point]) -> Figure:
    figure = Figure((WIDTH, 1.2 + 0.36 * len(points)), layout="constrained")
    plot = figure.subplots()
    shared = {a: v for a, v in points[0].sweep.items() if all(p.sweep.get(a) == v for p in points)}
    names = []
    for row, point in enumerate(points):
        style = _style(results, point)
        y, margin = _values([point], metric)
        plot.errorbar(y, [row], xerr=margin, color=style["color"], marker=style["marker"] or "|")
        own = {
            a: v
            for a, v in (point.sweep | {"bits": point.bits}).items()
            if a not in shared and v is not None
        }
        names.append(", ".join(filter(None, [point.line, caption(own)])))
    plot.set_yticks(range(len(points)), names)
    plot.set(xlabel=METRICS[metric].heading, title=caption(shared), ylim=(len(points) - 0.5, -0.5))
    return figure


def _cost_figure(results: Findings, points: list[Point]) -> Figure:
    """Quality against the terminal's work, at the report length that most lines have."""
    condition = {axis: value for axis, value in points[0].sweep.items() if axis != "bits"}
    points = [p for p in points if p.meets(condition)]
    lengths = [p.budget for p in points]
    bits = max(sorted(lengths, key=lambda b: abs(np.log((b or 1) / 512))), key=lengths.count)
    figure = Figure(layout="constrained")
    plot, handles = figure.subplots(), {}
    for point in (p for p in points if p.budget == bits):
        assert point.cost is not None
        style: dict[str, Any] = _style(results, point) | {"linestyle": ""}
        x = [point.cost.terminal_multiply_adds]
        handles[point.line] = plot.errorbar(x, *_values([point], results.metric), **style)
    plot.set(xscale="log", xlabel="Terminal's work (multiply-adds per report)")
    plot.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    plot.xaxis.set_major_formatter(EngFormatter(sep=""))
    plot.xaxis.set_minor_formatter(NullFormatter())
    plot.set(ylabel=METRICS[results.metric].heading, title=caption(condition | {"bits": bits}))
    return _with_legend(figure, handles)


def _training_figure(results: Findings) -> Figure:
    """Each network's last stage, whose losses differ, against the best that it reached."""
    figure = Figure(layout="constrained")
    plot, handles = figure.subplots(), {}
    for training in results.trainings:
        curve, style = training.curves[-1], _style(results, results.select(label=training.label)[0])
        above = np.array(curve.errors_db) - min(curve.errors_db)
        name = training.label + ", still improving" * curve.still_improving
        seconds = np.array(curve.steps) / curve.steps[-1] * curve.seconds
        handles[name] = plot.plot(seconds, above, markersize=3, **style)[0]
    plot.set(
        xlabel="Training time of the last stage (s)", ylabel="Validation error over its best (dB)"
    )
    plot.set_ylim(-0.05, min(3.0, plot.get_ylim()[1]))
    return _with_legend(figure, handles)


def _uplink_figure(results: Findings, metric: str) -> Figure:
    """A throughput against the bits of a report, with its rank and quality."""
    handles: dict[str, Any] = {}
    figure = Figure(layout="constrained")
    plot = figure.subplots()
    for name, line in _lines(results.points, "bits").items():
        style, (y, margin) = _style(results, line[0]), _values(line, metric)
        if line[0].is_reference:
            handles[name] = plot.axhline(y[0], **style)
        else:
            x = _values(line, "uplink_bits")[0]
            handles[name] = plot.errorbar(x, y, margin, markersize=4.5, capsize=2, **style)
    plot.set(xlabel=METRICS["uplink_bits"].heading, ylabel=METRICS[metric].heading)
    return _with_legend(figure, handles)


def _distribution_figure(results: Findings) -> Figure:
    """Each line at its length nearest to the one that most lines share."""
    lengths = [p.budget for p in results.points if p.budget]
    bits = max(lengths, key=lengths.count, default=0)
    figure = Figure(layout="constrained")
    plot, handles = figure.subplots(), {}
    for name, line in _lines(results.points, "bits").items():
        point = min(line, key=lambda p: abs((p.budget or 0) - bits))
        shares = np.linspace(0, 100, len(point.distribution))
        style: dict[str, Any] = _style(results, point) | {"marker": None}
        label = name + f", {point.bits} bits" * bool(point.bits)
        handles[label] = plot.plot(point.distribution, shares, **style)[0]
    plot.set(xlabel="User throughput (Mbit/s)", ylabel="Users with less (%)")
    return _with_legend(figure, handles)
