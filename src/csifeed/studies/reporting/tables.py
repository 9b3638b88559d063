"""Results as tables of text cells."""

import math
from dataclasses import asdict, dataclass

from csifeed.schemes.model import listed
from csifeed.studies.axes import AXES
from csifeed.studies.findings import METRICS, Findings, Point
from csifeed.studies.reporting.savings import savings
from csifeed.studies.reporting.target import needs

# The bits of one layer, as 3GPP studies class them.
PAYLOAD_CLASSES = {"X": (0, 80), "Y": (100, 140), "Z": (230, math.inf)}
COSTS = {
    "terminal_parameters": "Terminal parameters",
    "terminal_multiply_adds": "Terminal multiply-adds",
    "station_parameters": "Base-station parameters",
    "station_multiply_adds": "Base-station multiply-adds",
}


@dataclass(frozen=True)
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # the others hold numbers


def main_table(results: Findings, brief: bool = False) -> Table:
    """`brief` leaves out the cosine and single layers, to suit a terminal."""
    points = results.points
    metrics = [m for m in METRICS if any(m in p.metrics for p in points)]
    metrics = [
        m
        for m in metrics
        if m == results.metric or not (brief and m.startswith(("cosine", "sgcs_")))
    ]
    axes = _used_axes(points)
    rows = [
        [p.line, *_conditions(p, axes)]
        + [p.metrics[m].text(METRICS[m].digits) if m in p.metrics else "n/a" for m in metrics]
        for p in points
    ]
    headings = [
        "Scheme",
        *(AXES[axis].heading for axis in axes),
        *(METRICS[m].heading for m in metrics),
    ]
    return Table("All results, with 95% intervals", headings, rows)


def difference_table(results: Findings) -> Table:
    metric, axes = METRICS[results.metric], _used_axes(results.points)
    rows = []
    for point in results.points:
        if point.baseline is None or results.metric not in point.differences:
            continue
        baseline, difference = results.points[point.baseline], point.differences[results.metric]
        clear = difference.low is not None and difference.low * (difference.high or 0) > 0
        verdict = (
            ("better" if metric.sign * difference.mean > 0 else "worse") if clear else "unclear"
        )
        if verdict == "worse" and point.still_improving:
            verdict = "still improving"
        elif verdict == "better" and baseline.still_improving:
            verdict = "ahead; the baseline was still improving"
        against = f"{baseline.line}, {baseline.bits} bits"
        cells = [*_conditions(point, axes), difference.text(metric.digits), verdict]
        rows.append([point.line, against, *cells])
    headings = [
        "Scheme",
        "Minus",
        *(AXES[axis].heading for axis in axes),
        metric.heading,
        "Verdict",
    ]
    return Table("Paired differences", headings, rows, text_columns=2)


def cell_table(results: Findings) -> Table:
    """Throughputs, with their paired gains over the baseline's best of that length or less."""
    rates, others = ("throughput", "edge_throughput"), ("mean_rank", "paired_users", "uplink_bits")
    rows = []
    for point in (p for p in results.points if "throughput" in p.metrics):
        row = [point.line, str(point.bits or "-")]
        for name in rates:
            gain, difference = "", point.differences.get(name)
            if (
                point.baseline is not None
                and difference
                and (base := results.points[point.baseline].metrics[name].mean)
            ):
                margin = (
                    ""
                    if difference.high is None
                    else f" ± {100 * (difference.high - difference.mean) / base:.1f}"
                )
                gain = f"{100 * difference.mean / base:+z.1f}{margin}"
            row += [point.metrics[name].text(2), gain]
        rows.append(
            row
            + [
                f"{point.metrics[m].mean:.{METRICS[m].digits}f}" if m in point.metrics else "-"
                for m in others
            ]
        )
    paired = [heading for name in rates for heading in (METRICS[name].heading, "Gain (%)")]
    return Table(
        "User throughput", ["Scheme", "Bits", *paired, *(METRICS[m].heading for m in others)], rows
    )


def layer_table(results: Findings) -> Table:
    """As in a 3GPP contribution: each layer's SGCS, and its gain over the baseline in percent."""
    points = [p for p in results.points if "sgcs_1" in p.metrics]
    names = [m for m in METRICS if m.startswith("sgcs") and any(m in p.metrics for p in points)]
    axes = [axis for axis in _used_axes(points) if axis not in ("rank", "bits")]
    paired = {p.baseline for p in points} - {None}
    baseline = results.points[next(iter(paired)) or 0].label if paired else None
    rows = []
    for point in sorted(points, key=lambda p: (p.rank, *map(str, _conditions(p, axes)), p.bits)):
        assert point.bits is not None and point.rank is not None
        other = None if point.baseline is None else results.points[point.baseline]
        cells = [_with_gain(point, other, name) if name in point.metrics else "" for name in names]
        lengths = (
            _payload_class(point.bits / point.rank),
            str(point.bits),
            str(other.bits if other else ""),
        )
        rows.append([point.line, str(point.rank), *_conditions(point, axes), *lengths, *cells])
    headings = [
        "Scheme",
        "Rank",
        *(AXES[axis].heading for axis in axes),
        "Class",
        "Bits",
        "Against",
    ]
    titles = ["Mean" if name == "sgcs" else METRICS[name].title for name in names]
    title = (
        "SGCS by layer"
        + f", and the gain over the best {baseline} of that length or less" * bool(paired)
    )
    return Table(title, headings + titles, rows)


def _payload_class(bits_a_layer: float) -> str:
    classes = (name for name, (low, high) in PAYLOAD_CLASSES.items() if low <= bits_a_layer <= high)
    return next(classes, "-")


def _with_gain(point: Point, baseline: Point | None, name: str) -> str:
    text = f"{point.metrics[name].mean:.3f}"
    if baseline is None or name not in point.differences or not baseline.metrics[name].mean:
        return text
    return f"{text} ({point.differences[name].mean / baseline.metrics[name].mean:+z.1%})"


def savings_table(results: Findings) -> Table:
    metric, axes = METRICS[results.metric], _used_axes(results.points)
    rows = []
    for saving in savings(results):
        bits, saved = "not reached", "n/a"
        if saving.fraction is not None:
            bits = f"{'≤ ' * saving.at_most}{saving.bits:.0f}"
            saved = f"{'≥ ' * saving.at_most}{saving.fraction:z.0%}"
        quality = f"{saving.target.metrics[results.metric].mean:.{metric.digits}f}"
        conditions = _conditions(saving.target, axes)
        rows.append([saving.line, saving.target.line, *conditions, quality, bits, saved])
    headings = [
        "Scheme",
        "Equals",
        *(AXES[a].heading for a in axes),
        metric.heading,
        "Needs bits",
        "Saved",
    ]
    return Table(f"Bits saved at equal {metric.title}", headings, rows, text_columns=2)


def target_table(results: Findings) -> Table:
    axes, share = _used_axes(results.points), METRICS["percent_of_perfect"]
    rows = [
        [need.point.line, *_conditions(need.point, axes), need.share.text(1), need.verdict]
        for need in needs(results)
    ]
    title = f"The fewest bits for {results.target_percent or 0:g}% of the perfect-CSI sum-rate"
    return Table(
        title, ["Scheme", *(AXES[a].heading for a in axes), share.heading, "Verdict"], rows
    )


def cost_table(results: Findings) -> Table:
    costs = {(p.label, p.bits): asdict(p.cost) for p in results.points if p.cost}
    rows = [
        [label, str(bits), *(f"{cost[key]:,}" for key in COSTS)]
        for (label, bits), cost in costs.items()
    ]
    return Table("Size, and work for one report", ["Scheme", "Bits", *COSTS.values()], rows)


def training_table(results: Findings) -> Table:
    rows = [
        [
            training.label,
            curve.stage,
            listed(training.bits),
            f"{curve.steps[-1]:,}",
            f"{curve.seconds:,.0f}",
            f"{curve.late_gain_db:.2f}",
            "still improving" if curve.still_improving else "level",
        ]
        for training in results.trainings
        for curve in training.curves
    ]
    headings = ["Scheme", "Stage", "Bits", "Steps", "Seconds", "Gain in the last third (dB)", "End"]
    return Table("The networks' training", headings, rows, text_columns=2)


def all_tables(results: Findings) -> list[Table]:
    makers = (
        target_table,
        cell_table,
        layer_table,
        main_table,
        difference_table,
        savings_table,
        training_table,
        cost_table,
    )
    return [table for make in makers if (table := make(results)).rows]


def _used_axes(points: list[Point]) -> list[str]:
    return [axis for axis in AXES if any(getattr(p, axis) is not None for p in points)]


def _conditions(point: Point, axes: list[str]) -> list[str]:
    def cell(axis: str) -> str:
        value = getattr(point, axis)
        if value is None:
            return "all" if axis == "pilots" and not point.is_reference else "-"
        text = f"{value:g}" if isinstance(value, float) else str(value)
        return f"{text} (unverified)" if axis == "bits" and not point.bits_verified else text

    return [cell(axis) for axis in axes]
