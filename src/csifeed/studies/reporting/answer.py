"""What a study found, in a sentence or two."""

from csifeed.studies.axes import CONDITION_AXES, caption
from csifeed.studies.findings import METRICS, Findings, Point
from csifeed.studies.reporting.target import Need, cheapest, needs


def answer(results: Findings) -> str:
    found = needs(results)
    return _cost_of_target(found) if found else _leader(results)


def _cost_of_target(found: list[Need]) -> str:
    """For each condition, the fewest pilots that reach the target, and the bits that they need."""
    conditions: dict[str, list[Need]] = {}
    for need in found:
        link = {axis: v for axis, v in need.point.sweep.items() if axis in CONDITION_AXES}
        conditions.setdefault(caption(link), []).append(need)
    sentences = []
    for condition, candidates in conditions.items():
        best = cheapest(candidates)
        goal = f"At {condition}, {best.target_percent:g}% of the perfect-CSI sum-rate"
        cost = f"{best.point.pilots or 'all'} pilots and {best.point.bits} bits"
        share = f"{best.share.text(1)}% ({best.point.line})"
        sentences.append(
            f"{goal} takes {cost}, which give {share}."
            if best.reached
            else f"{goal} is {'not clearly reached' if best.verdict == 'unclear' else best.verdict}"
            f": the best is {share}, with {cost}."
        )
    return " ".join(sentences)


def _leader(results: Findings) -> str:
    """Who leads, under the condition and length that most lines share."""
    name, metric = results.metric, METRICS[results.metric]
    points = [p for p in results.points if name in p.metrics and not p.is_reference]
    if not points:
        return "Nothing was scored."

    def rivals(point: Point) -> list[Point]:
        """The best point of each line that needs no more bits."""
        fair = [p for p in points if p.meets(point.sweep) and (p.bits or 0) <= (point.budget or 0)]
        fair.sort(key=lambda p: -metric.sign * p.metrics[name].mean)
        best: dict[str, Point] = {}
        return [p for p in fair if best.setdefault(p.label, p) is p]

    # The most lines at exactly this length; among equals, the middle of the sweep.
    crowd = [sum(p.budget == point.budget for p in rivals(point)) for point in points]
    crowded = [point for point, count in zip(points, crowd, strict=True) if count == max(crowd)]
    crowded = [point for point in crowded if point.line == crowded[0].line]
    chosen = crowded[len(crowded) // 2]
    unit = f" {metric.unit}" if "to" not in metric.unit and metric.unit != "SGCS" else ""
    best, *others = (
        f"{p.line}{'' if p.bits == chosen.budget else f' ({p.bits} bits)'} "
        f"reaches {p.metrics[name].text(metric.digits)}{unit}"
        + " while still improving"
        * p.still_improving
        for p in rivals(chosen)
    )
    text = f"{metric.title} at {caption(chosen.sweep | {'bits': chosen.budget})}: {best}."
    if others:
        text += f" In second place, {others[0]}."
    for point in results.points:
        if point.is_reference and name in point.metrics and point.meets(chosen.sweep):
            text += f" Perfect CSI gives {point.metrics[name].text(metric.digits)}."
    return text
