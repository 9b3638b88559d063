"""The fewest bits with which each line reaches a share of the perfect-CSI sum-rate."""

from dataclasses import dataclass

from csifeed.studies.findings import Findings, Point
from csifeed.studies.intervals import Estimate


@dataclass(frozen=True)
class Need:
    point: Point  # the shortest report that reaches the target; failing that, the best one
    target_percent: float

    @property
    def share(self) -> Estimate:
        return self.point.metrics["percent_of_perfect"]

    @property
    def reached(self) -> bool:
        """Only if the whole interval is at or above the target."""
        return self.share.low is not None and self.share.low >= self.target_percent

    @property
    def verdict(self) -> str:
        missed = self.share.high is not None and self.share.high < self.target_percent
        return "reached" if self.reached else "not reached" if missed else "unclear"


def needs(results: Findings) -> list[Need]:
    """One for each line, pilot count and condition; none if the study has no target."""
    if results.target_percent is None:
        return []
    curves: dict[tuple, list[Need]] = {}
    for p in results.points:
        if "percent_of_perfect" in p.metrics:
            curves.setdefault(p.curve, []).append(Need(p, results.target_percent))
    return [cheapest(curve) for curve in curves.values()]


def cheapest(candidates: list[Need]) -> Need:
    """The one with the fewest pilots, then bits, that reaches the target; else the nearest."""
    if reached := [need for need in candidates if need.reached]:
        return min(reached, key=lambda need: (need.point.pilots or float("inf"), need.point.bits))
    return max(candidates, key=lambda need: need.share.mean)
