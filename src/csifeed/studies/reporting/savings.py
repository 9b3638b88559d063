"""How many bits each line needs to equal the baseline's quality."""

from dataclasses import dataclass

import numpy as np

from csifeed.studies.findings import METRICS, Findings, Point


@dataclass(frozen=True)
class Saving:
    target: Point
    line: str
    bits: float | None  # None if the line's best does not reach the target
    at_most: bool  # the line's shortest report is better already

    @property
    def fraction(self) -> float | None:
        return (
            None if self.bits is None or not self.target.bits else 1 - self.bits / self.target.bits
        )


def savings(results: Findings) -> list[Saving]:
    """For each point of the baseline, every other curve read off linearly in log bits.

    A study must name its baseline for this; an evaluation takes its first scheme.
    """
    metric, sign = results.metric, METRICS[results.metric].sign
    points = [p for p in results.points if not p.is_reference and metric in p.metrics]
    if not points or (results.study is not None and "baseline" not in results.study):
        return []
    label = results.study["baseline"] if results.study else points[0].label
    named = [p for p in points if p.label == label] or [p for p in points if p.scheme == label]
    baseline = named[0].line if named else None
    # Several budgets may come to one setting of a codebook.
    targets = {(p.bits, p.curve): p for p in points if p.line == baseline}
    found = []
    for target in targets.values():
        condition = {axis: value for axis, value in target.sweep.items() if axis != "bits"}
        quality = sign * target.metrics[metric].mean
        shorter = (p for p in targets.values() if (p.bits or 0) < (target.bits or 0))
        if any(p.meets(condition) and sign * p.metrics[metric].mean >= quality for p in shorter):
            continue  # nobody would use this setting, so a saving against it would flatter
        for line in dict.fromkeys(p.line for p in points if p.line != baseline):
            curve = sorted(
                (p.bits, sign * p.metrics[metric].mean)
                for p in points
                if p.line == line and p.meets(condition)
            )
            if len({bits for bits, _ in curve}) > 1:
                found.append(_reach(target, line, np.array(curve), quality))
    # A curve that starts past the target's length and above it tells nothing.
    return [saving for saving in found if not (saving.at_most and (saving.fraction or 0) <= 0)]


def _reach(target: Point, line: str, curve: np.ndarray, quality: float) -> Saving:
    reached = np.flatnonzero(curve[:, 1] >= quality)
    if not len(reached):
        return Saving(target, line, None, at_most=False)
    if reached[0] == 0:
        return Saving(target, line, float(curve[0, 0]), at_most=True)
    bits, values = curve[reached[0] - 1 : reached[0] + 1].T
    return Saving(target, line, float(np.exp(np.interp(quality, values, np.log(bits)))), False)
