"""What a user says about a file of channels, and the named layouts that say it for them."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from csifeed.array import Array
from csifeed.channels.axes import AntennaOrder, FirstRow
from csifeed.channels.layout import Kind, Normalize
from csifeed.errors import Record

NamedLayout = Literal["cost2100", "deepmimo", "sionna", "eigenvectors"]


class Description(Record):
    """The options of `load_channels`; docs/data.md explains each."""

    layout: NamedLayout | None = None
    variable: tuple[str] | tuple[str, str] | None = None
    axes: str | None = None
    array: Array | None = None
    antenna_order: AntennaOrder = "rows"
    first_row: FirstRow = "top"
    conjugate: bool = False
    negative_taps: NonNegativeInt | None = None
    nulls: tuple[NonNegativeInt, ...] | None = None
    gain_db: float = Field(0.0, ge=-400, le=400)
    subcarriers: PositiveInt | None = None
    subband: PositiveInt | None = None
    group: str | None = None
    kind: Kind | None = None
    normalize: Normalize | None = None
    carrier_hz: PositiveFloat | None = None
    spacing_hz: PositiveFloat | None = None

    @field_validator("variable", mode="before")
    @classmethod
    def _split_pair(cls, value: Any) -> Any:
        return [name.strip() for name in value.split(",")] if isinstance(value, str) else value

    @field_validator("axes", mode="before")
    @classmethod
    def _join_names(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value


LAYOUTS: dict[str, dict[str, Any]] = {
    "cost2100": {"variable": "HT", "array": "1x32", "negative_taps": 0},
    "deepmimo": {
        "axes": "user,receiver,antenna,subcarrier",
        "antenna_order": "columns",
        "first_row": "bottom",
    },
    "sionna": {"axes": "sample,user,receiver,transmitter,antenna,time,subcarrier"},
    # These files hold precoders; the effective channel is the conjugate.
    "eigenvectors": {
        "axes": "sample,subband,antenna,complex",
        "kind": "eigenvector",
        "conjugate": True,
    },
}
