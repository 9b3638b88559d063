"""What a data set and a model must agree on."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from csifeed.array import Array
from csifeed.errors import CsifeedError, Record

Kind = Literal["channel", "eigenvector"]
Normalize = Literal["dataset", "sample"]


class Layout(Record):
    """The array, grid, kind and scaling of a data set.

    `scale` is the one factor that raw values were multiplied by under `normalize="dataset"`.
    Simulated rows are independent draws without path loss, and have the factor 1. `nulls` are the
    subcarriers that carry nothing, such as guards and DC.
    """

    array: Array
    subcarriers: PositiveInt
    kind: Kind = "channel"
    normalize: Normalize
    scale: PositiveFloat = 1.0
    origin: Literal["simulated", "imported"] = "imported"
    carrier_hz: PositiveFloat | None = None
    spacing_hz: PositiveFloat | None = None
    nulls: tuple[NonNegativeInt, ...] = ()

    @model_validator(mode="after")
    def _nulls_on_grid(self) -> Self:
        if max(self.nulls, default=0) >= self.subcarriers or len(self.nulls) >= self.subcarriers:
            raise ValueError(f"nulls must be some of the subcarriers 0 to {self.subcarriers - 1}")
        return self

    @property
    def active(self) -> list[int]:
        """The subcarriers that are not null."""
        return sorted(set(range(self.subcarriers)) - set(self.nulls))

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.antennas, self.subcarriers

    @property
    def entries(self) -> int:
        return self.array.antennas * self.subcarriers

    @property
    def grid(self) -> str:
        grid = f"{self.subcarriers} subcarrier{'s' * (self.subcarriers > 1)}"
        if self.subcarriers > 1 and self.spacing_hz:
            grid += f" {self.spacing_hz / 1e3:g} kHz apart"
        if self.nulls:
            grid += f" ({len(self.nulls)} null)"
        return grid

    def __str__(self) -> str:
        return f"{self.kind}s on array {self.array} and {self.grid}, scaled by {self.normalize}"

    def check_serves(self, data: "Layout") -> None:
        """Refuse data that a model made for this layout would misread."""
        spacings = {self.spacing_hz, data.spacing_hz} - {None}
        fields = ("array", "subcarriers", "kind", "normalize", "receivers", "subband")
        if any(getattr(self, name, 0) != getattr(data, name, 0) for name in fields) or (
            self.subcarriers > 1 and len(spacings) > 1
        ):
            raise CsifeedError(f"the model is for {self}, but the data holds {data}")
        if unknown := sorted(set(self.nulls) - set(data.nulls)):
            raise CsifeedError(
                f"the model takes the subcarriers {unknown} for null, but the data uses them"
            )


class LinkLayout(Layout):
    """That of links, whose rows are `[slot, receiver, antenna, subcarrier]`."""

    receivers: PositiveInt
    slots: PositiveInt = 1
    subband: PositiveInt = 1  # subcarriers; the last subband may have fewer
    period_ms: PositiveFloat | None = None  # between slots

    @model_validator(mode="after")
    def _subband_on_grid(self) -> Self:
        if self.subband > self.subcarriers:
            raise ValueError(f"subband {self.subband} exceeds {self.subcarriers} subcarriers")
        return self

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return self.slots, self.receivers, self.array.antennas, self.subcarriers

    @property
    def entries(self) -> int:
        return math.prod(self.shape)

    @property
    def subbands(self) -> int:
        return -(-self.subcarriers // self.subband)

    @property
    def of_layers(self) -> Layout:
        """The layout of one layer. A subband is null if all its subcarriers are."""
        used = {subcarrier // self.subband for subcarrier in self.active}
        return self.of_snapshots.replace(
            kind="eigenvector",
            subcarriers=self.subbands,
            spacing_hz=self.spacing_hz and self.spacing_hz * self.subband,
            nulls=tuple(sorted(set(range(self.subbands)) - used)),
        )

    @property
    def of_snapshots(self) -> Layout:
        """The layout of one receive antenna in one slot."""
        return Layout(**{name: getattr(self, name) for name in Layout.model_fields})

    def check_rank(self, rank: int) -> None:
        most = min(self.receivers, self.array.antennas)
        if not 1 <= rank <= most:
            raise CsifeedError(f"{self} have the ranks 1 to {most}, not {rank}")

    def __str__(self) -> str:
        text = f"links from array {self.array} to {self.receivers} receive antenna"
        text += f"{'s' * (self.receivers > 1)}, on {self.grid} in subbands of {self.subband}"
        if self.slots > 1:
            text += f", over {self.slots} slots" + f" {self.period_ms or 0:g} ms apart" * bool(
                self.period_ms
            )
        return text


def default_normalize(subcarriers: int) -> Normalize:
    return "dataset" if subcarriers == 1 else "sample"


def parse_layout(values: Mapping[str, Any], what: str) -> Layout:
    """A stored layout, of channels or of links."""
    return (LinkLayout if "receivers" in values else Layout).parse(values, what)
