"""What a data set and a model must agree on."""

from typing import Literal, Self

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

    def __str__(self) -> str:
        grid = f"{self.subcarriers} subcarrier{'s' * (self.subcarriers > 1)}"
        if self.subcarriers > 1 and self.spacing_hz:
            grid += f" {self.spacing_hz / 1e3:g} kHz apart"
        if self.nulls:
            grid += f" ({len(self.nulls)} null)"
        return f"{self.kind}s on array {self.array} and {grid}, scaled by {self.normalize}"

    def check_serves(self, data: "Layout") -> None:
        """Refuse data that a model made for this layout would misread."""
        spacings = {self.spacing_hz, data.spacing_hz} - {None}
        fields = ("array", "subcarriers", "kind", "normalize")
        if any(getattr(self, name) != getattr(data, name) for name in fields) or (
            self.subcarriers > 1 and len(spacings) > 1
        ):
            raise CsifeedError(f"the model is for {self}, but the data holds {data}")
        if unknown := sorted(set(self.nulls) - set(data.nulls)):
            raise CsifeedError(
                f"the model takes the subcarriers {unknown} for null, but the data uses them"
            )


def default_normalize(subcarriers: int) -> Normalize:
    return "dataset" if subcarriers == 1 else "sample"
