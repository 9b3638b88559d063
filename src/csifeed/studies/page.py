"""The self-contained HTML page."""

import base64
import json
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from csifeed.studies.plots import caption
from csifeed.studies.results import METRICS, Point, Results
from csifeed.studies.tables import all_tables


def render_page(results: Results, svgs: Mapping[str, bytes]) -> str:
    templates = Environment(
        loader=PackageLoader("csifeed.studies", "."), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        results=results,
        answer=answer(results),
        plots={name: base64.b64encode(svg).decode() for name, svg in svgs.items()},
        tables=all_tables(results),
        study=results.study and json.dumps(results.study, indent=1, ensure_ascii=False),
    )


def answer(results: Results) -> str:
    """Who leads, under the condition and length that most lines share."""
    name, metric = results.metric, METRICS[results.metric]
    points = [p for p in results.points if name in p.metrics and not p.is_reference]
    if not points:
        return "Nothing was scored."

    def rivals(point: Point) -> list[Point]:
        """The best point of each line that needs no more bits."""
        fair = [p for p in points if p.meets(point.sweep) and (p.bits or 0) <= (point.bits or 0)]
        fair.sort(key=lambda p: metric.sign * p.metrics[name].mean)
        return sorted({p.label: p for p in fair}.values(), key=fair.index, reverse=True)

    # The most lines at exactly this length; among equals, the middle of the sweep.
    crowd = [sum(p.bits == point.bits for p in rivals(point)) for point in points]
    crowded = [point for point, count in zip(points, crowd, strict=True) if count == max(crowd)]
    crowded = [point for point in crowded if point.line == crowded[0].line]
    chosen = crowded[len(crowded) // 2]
    unit = f" {metric.unit}" if "to" not in metric.unit else ""
    best, *others = (
        f"{p.line}{'' if p.bits == chosen.bits else f' ({p.bits} bits)'} "
        f"reaches {p.metrics[name].text(metric.digits)}{unit}"
        for p in rivals(chosen)
    )
    text = f"{metric.title} at {caption(chosen.sweep | {'bits': chosen.bits})}: {best}."
    if others:
        text += f" In second place, {others[0]}."
    for point in results.points:
        if point.is_reference and name in point.metrics and point.meets(chosen.sweep):
            text += f" Perfect CSI gives {point.metrics[name].text(metric.digits)}."
    return text
