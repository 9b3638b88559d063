"""What a study or an evaluation found: its points, their metrics and the notes on them."""

import json
from typing import Any, NamedTuple

from pydantic import Field

from csifeed.channels.layout import Layout, LinkLayout
from csifeed.errors import CsifeedError, Record, unknown
from csifeed.schemes.model import Cost
from csifeed.storage.formats import RESULTS
from csifeed.studies.axes import AXES
from csifeed.studies.intervals import Estimate
from csifeed.training.curve import LearningCurve

PERFECT_CSI = "perfect CSI"
WARNING = "Warning: "
MOST_POINTS = 2000
LISTED_LAYERS = 4


class Metric(NamedTuple):
    title: str
    unit: str
    digits: int
    sign: int  # +1 if more is better

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})"


METRICS = {
    "sum_rate": Metric("Sum-rate", "bit/s/Hz", 2, +1),
    "throughput": Metric("Mean throughput", "Mbit/s", 2, +1),
    "edge_throughput": Metric("5% throughput", "Mbit/s", 2, +1),
    "percent_of_perfect": Metric("Share of perfect CSI", "%", 1, +1),
    "nmse_db": Metric("NMSE", "dB", 2, -1),
    "truncated_nmse_db": Metric("Truncated NMSE", "dB", 2, -1),
    "truncation_floor_db": Metric("Truncation floor", "dB", 2, -1),
    "sgcs": Metric("SGCS", "0 to 1", 3, +1),
    **{f"sgcs_{n}": Metric(f"Layer {n}", "SGCS", 3, +1) for n in range(1, LISTED_LAYERS + 1)},
    "subspace_sgcs": Metric("Subspace", "SGCS", 3, +1),
    "mean_rank": Metric("Rank", "mean", 2, +1),
    "paired_users": Metric("Paired users", "mean", 1, +1),
    "uplink_bits": Metric("Uplink", "bits a report", 0, -1),
    "cosine": Metric("Cosine similarity", "0 to 1", 3, +1),
}


def check_points(count: int) -> None:
    if count > MOST_POINTS:
        raise CsifeedError(f"the sweep has {count:,} points or more; the limit is {MOST_POINTS:,}")


class Place(Record):
    """Which line was scored, and under which condition."""

    label: str
    scheme: str | None = None  # None for perfect CSI and for estimates made elsewhere
    precoder: str | None = None
    bits: int | None = None  # the report's own length
    budget: int | None = None  # the length that was asked for, to which a report is padded
    bits_verified: bool = True
    pilots: int | None = None
    snr_db: float | None = None
    users: int | None = None
    array: str | None = None
    rank: int | None = None
    speed_kmh: float | None = None
    period_ms: float | None = None
    delay: int | None = None
    loss: float | None = None
    # The sweep's values that apply. A line that lacks an axis holds for all of that axis.
    sweep: dict[str, int | float | str] = {}
    cost: Cost | None = None
    still_improving: bool = False  # a network that more training would have helped
    # On their way to `Findings.trainings`, which holds each once.
    curves: tuple[LearningCurve, ...] = Field((), exclude=True)

    @property
    def line(self) -> str:
        return f"{self.label}, {self.precoder}" if self.precoder else self.label

    @property
    def is_reference(self) -> bool:
        return self.bits is None

    @property
    def curve(self) -> tuple:
        """What the points of one curve over the report's length share."""
        return self.line, *(getattr(self, axis) for axis in AXES if axis != "bits")

    def meets(self, sweep: dict[str, Any]) -> bool:
        return all(self.sweep.get(axis, value) == value for axis, value in sweep.items())


class Point(Place):
    """A metric that the belief makes meaningless is absent, and shown as n/a."""

    metrics: dict[str, Estimate]
    # These metrics minus those of `points[baseline]`, on the same channels, groups and noise.
    baseline: int | None = None
    differences: dict[str, Estimate] = {}
    distribution: list[float] = []  # in a cell: the users' throughputs at even steps from 0 to 100%


class Training(Record):
    """How one network learned."""

    label: str
    bits: list[int]  # that were scored
    curves: tuple[LearningCurve, ...]


class Failure(Record):
    job: str
    message: str


class Findings(Record):
    title: str
    description: str = ""
    layout: LinkLayout | Layout
    test_channels: int
    metric: str  # the one that leads the page
    points: list[Point]
    trainings: list[Training] = []
    failures: list[Failure] = []
    notes: list[str] = []
    seeds: list[int]
    environment: dict[str, str]
    study: dict[str, Any] | None = None

    @property
    def target_percent(self) -> float | None:
        """The share of the perfect-CSI sum-rate that the study asks for."""
        return (self.study or {}).get("target_percent")

    @property
    def warnings(self) -> list[str]:
        """The doubts about the data, which are among the notes."""
        return [note for note in self.notes if note.startswith(WARNING)]

    def select(self, **wanted: Any) -> list[Point]:
        """The points with these values, such as `label="dft", snr_db=15`."""
        for key in wanted.keys() - {*Point.model_fields, "line", "is_reference"}:
            raise unknown("key", key, Point.model_fields)
        return [p for p in self.points if all(getattr(p, k) == v for k, v in wanted.items())]

    def to_json(self, indent: int | None = 1) -> str:
        return json.dumps(RESULTS.stamp(self.model_dump(mode="json")), indent=indent)
