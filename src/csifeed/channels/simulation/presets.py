"""The simulated scenarios and their settings."""

from typing import Any, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from csifeed.array import Array
from csifeed.channels.layout import Layout, LinkLayout, Normalize, default_normalize
from csifeed.channels.simulation.impairments import Impairments
from csifeed.channels.simulation.motion import Motion
from csifeed.errors import CsifeedError, Record, unknown

Pattern = Literal["omni", "38.901"]
MOST_TERMINAL_ANTENNAS = 64


class Sector(Record):
    """A base station, its users and its grid. Lengths are in metres, spacings in wavelengths."""

    carrier_hz: PositiveFloat
    normalize: Normalize | None = None

    array: Array
    element: Pattern = "omni"
    row_spacing: PositiveFloat = 0.5
    column_spacing: PositiveFloat = 0.5
    tilt_deg: float = 0.0

    # Users are uniform over a ring sector.
    min_distance_m: NonNegativeFloat = 10.0
    max_distance_m: PositiveFloat = 200.0
    max_angle_deg: float = Field(180.0, gt=0, le=180)

    subcarriers: int = Field(1, ge=1, le=2**16)
    spacing_hz: PositiveFloat = 15e3
    first_hz: float | None = None  # offset from the carrier; by default the grid is centred

    terminal_array: Array = Array(1, 1)
    # So many subcarriers share their layers. As channels, they are reduced to the first layer.
    subband: PositiveInt | None = None

    @model_validator(mode="after")
    def _has_shape(self) -> Self:
        if (self.subband or 1) > self.subcarriers:
            raise ValueError(f"subband {self.subband} exceeds {self.subcarriers} subcarriers")
        if self.terminal_array.antennas > MOST_TERMINAL_ANTENNAS:
            raise ValueError(f"a terminal has at most {MOST_TERMINAL_ANTENNAS} antennas")
        if not self.array.regular:
            raise ValueError("a simulated array needs a geometry, such as 4x8")
        if self.min_distance_m > self.max_distance_m:
            raise ValueError("min_distance_m exceeds max_distance_m")
        return self

    @property
    def frequencies(self) -> Tensor:
        """The subcarriers' offsets from the carrier in Hz."""
        centred = -(self.subcarriers // 2) * self.spacing_hz
        first = centred if self.first_hz is None else self.first_hz
        return first + self.spacing_hz * torch.arange(self.subcarriers, dtype=torch.float64)


class Site(Sector):
    """A Sionna RT scene: the name of a bundled one, or a file."""

    scene: str
    station: tuple[float, float, float]
    bearing_deg: float = 0.0
    max_depth: int = Field(3, ge=0, le=16)
    rays: int = Field(100_000, ge=1, le=10**8)


class Cell(Sector, Impairments):
    """A cell of TR 38.901."""

    model: Literal["umi", "uma", "inh", "cdl-a", "cdl-b", "cdl-c", "cdl-d", "cdl-e"]
    los: bool | Literal["random"] = "random"
    delay_spread_ns: PositiveFloat = 100.0  # of a CDL model
    height_m: PositiveFloat = 20.0
    row_elements: int = Field(1, ge=1, le=64)  # a port feeds so many, evenly spread over its row
    # This replaces the ring, the height and the tilt by Sionna's own sector drop, with 80% of the
    # terminals indoors and all randomly oriented.
    isd_m: PositiveFloat | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.nulls > self.subcarriers // 2 or (self.subband and (self.nulls or self.fft_order)):
            raise ValueError(
                "nulls may take half of the subcarriers; they and fft_order need no subband"
            )
        if self.isd_m and self.model not in ("umi", "uma"):
            raise ValueError("isd_m is for the models umi and uma")
        return self

    @property
    def is_cdl(self) -> bool:
        return self.model.startswith("cdl")

    def link_layout(self, motion: Motion) -> LinkLayout:
        grid = self.model_dump(include={"array", "subcarriers", "carrier_hz", "spacing_hz"})
        return LinkLayout(
            **grid,
            normalize="sample",
            origin="simulated",
            nulls=self.null_places(self.subcarriers),
            receivers=self.terminal_array.antennas,
            subband=self.subband or 1,
            slots=motion.slots,
            period_ms=motion.period_ms,
        )

    @property
    def layout(self) -> Layout:
        width = self.subband or 1
        default = "sample" if self.subband else default_normalize(self.subcarriers)
        return Layout(
            array=self.array,
            subcarriers=-(-self.subcarriers // width),
            kind="eigenvector" if self.subband else "channel",
            normalize=self.normalize or default,
            origin="simulated",
            carrier_hz=self.carrier_hz,
            spacing_hz=self.spacing_hz * width,
            nulls=self.null_places(self.subcarriers),
        )


class SparsePaths(Record):
    """Paths with CN(0, 1/paths) gains and uniform azimuths, on a half-wave array.

    This is the model of Sohrabi, Attiah and Yu (arXiv 2007.06512).
    """

    array: Array = Array(1, 64)
    paths: int = Field(2, ge=1, le=1000)
    max_angle_deg: float = Field(30.0, gt=0, le=90)
    normalize: Normalize = "dataset"

    @property
    def layout(self) -> Layout:
        return Layout(array=self.array, subcarriers=1, normalize=self.normalize, origin="simulated")


# SCEnet's pilots: every 12th of 1024 subcarriers that lie 15 kHz apart.
_SCENET = {"array": "4x8", "los": True, "subcarriers": 86, "spacing_hz": 180e3, "first_hz": -7.68e6}

# 32 ports, a terminal with four antennas, and 10 MHz as 52 resource blocks in 13 subbands.
_NR = {"carrier_hz": 4e9, "array": "2x8x2", "element": "38.901", "row_spacing": 0.8}
_NR |= {"terminal_array": "1x2x2", "subcarriers": 52, "spacing_hz": 180e3, "subband": 4}

PRESETS: dict[str, tuple[type[Cell | SparsePaths], dict[str, Any]]] = {
    "umi": (
        Cell,
        {"model": "umi", "carrier_hz": 2.18e9, "los": "random", "array": "4x16"}
        | {"element": "38.901", "row_spacing": 1.0, "tilt_deg": 10.0}
        | {"min_distance_m": 15.0, "max_angle_deg": 60.0},
    ),
    "indoor": (
        Cell,
        _SCENET | {"model": "inh", "carrier_hz": 5.3e9, "min_distance_m": 1, "max_distance_m": 30},
    ),
    "outdoor": (Cell, _SCENET | {"model": "uma", "carrier_hz": 330e6}),
    # An office without a line of sight, as a 20 MHz Wi-Fi radio with eight antennas would see it.
    "office": (
        Cell,
        {"model": "inh", "carrier_hz": 5.3e9, "los": False, "array": "2x4"}
        | {"min_distance_m": 1, "max_distance_m": 30, "subcarriers": 64, "spacing_hz": 312.5e3}
        | {"diffuse_share": 0.3, "timing_taps": 2.0, "antenna_delay_taps": 2.0}
        | {"antenna_gain_db": 2.0, "ripple": 0.3, "nulls": 8, "fft_order": True},
    ),
    "nr-uma": (Cell, _NR | {"model": "uma", "isd_m": 200.0}),
    "nr-umi": (Cell, _NR | {"model": "umi", "isd_m": 200.0}),
    "nr-inh": (
        Cell,
        _NR
        | {"model": "inh", "height_m": 3.0, "tilt_deg": 10.0}
        | {"min_distance_m": 1, "max_distance_m": 30, "max_angle_deg": 60.0},
    ),
    **{f"cdl-{letter}": (Cell, _NR | {"model": f"cdl-{letter}"}) for letter in "abcde"},
    "two-path": (SparsePaths, {}),
}


def site(**settings: Any) -> Site:
    """The settings of `rt`, which has no layout of its own to serve as `like`."""
    return Site.parse({"carrier_hz": 3.5e9, "array": "4x8"} | settings, "rt")


def scenario(preset: str, /, **overrides: Any) -> Cell | SparsePaths:
    """A preset with some of its settings changed."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    kind, settings = PRESETS[preset]
    if "first_hz" in settings and overrides.keys() & {"subcarriers", "spacing_hz"}:
        settings = settings | {"first_hz": None}
    drop = {"tilt_deg", "height_m", "min_distance_m", "max_distance_m", "max_angle_deg"}
    if (settings | overrides).get("isd_m") and (ignored := sorted(drop & overrides.keys())):
        raise CsifeedError(f"preset {preset}: isd_m decides {', '.join(ignored)}")
    cdl = str((settings | overrides).get("model")).startswith("cdl")
    unused = drop - {"tilt_deg"} | {"los", "row_elements"} if cdl else {"delay_spread_ns"}
    if ignored := sorted(unused & overrides.keys()):
        raise CsifeedError(f"preset {preset}: its model has no {', '.join(ignored)}")
    return kind.parse(settings | overrides, f"preset {preset}")


def link_scenario(preset: str, /, **overrides: Any) -> Cell | Site:
    settings = site(**overrides) if preset == "rt" else scenario(preset, **overrides)
    if isinstance(settings, SparsePaths):
        raise CsifeedError(f"the preset {preset} has no links; take one of TR 38.901, or rt")
    if overrides.get("normalize", "sample") != "sample":
        raise CsifeedError("each link is scaled on its own; leave out normalize")
    return settings
