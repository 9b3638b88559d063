"""Options that several commands share, and printing."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

if TYPE_CHECKING:
    from csifeed.channels.readers.loading import HasLayout

Force = Annotated[bool, Parameter(help="Replace existing output.")]
Json = Annotated[bool, Parameter(name="--json", help="Print JSON, for machines.")]
Device = Annotated[str, Parameter(help="A torch device, such as cpu or cuda.")]
Several = Parameter(consume_multiple=True)


@Parameter(name="*", group="Reading a foreign file")
@dataclass
class Reading:
    """How to read channels that are not in csifeed's own file.

    Parameters
    ----------
    variable: str
        The variable that holds the channels, or two as REAL,IMAGINARY.
    axes: str
        Each axis in order, from: sample, user, frame, time, transmitter, receiver, antenna, row,
        column, polarization, subcarrier, subband, delay, complex, and _ for length 1.
    array: str
        ROWSxCOLUMNS, with x2 for dual polarisation. Leave it out for no regular geometry.
    layout: str
        A well-known layout, in place of --axes.
    like: str
        Take the array, grid, kind and scaling from a preset, a data set or a model.
    antenna_order: str
        Which runs fastest along the antenna axis (default: rows).
    first_row: str
        Which row of the array comes first (default: top).
    negative_taps: int
        So many of the last delay taps lie before zero (default: as the delay profile shows).
    nulls: list[int]
        The subcarriers that carry nothing, counted from 0 (default: those 25 dB down).
    gain_db: float
        Added to the level before a model's scale applies, for a file in other units.
    conjugate: bool
        Take the complex conjugate, as for stored precoders.
    subcarriers: int
        The grid for delay-domain data (default: as many as taps).
    subband: int
        Reduce each run of so many subcarriers to its dominant eigenvector.
    group: str
        A variable or axis whose equal values stay together in a split, or none (default: users).
    kind: str
        What the values are (default: channel).
    normalize: str
        Scale as a whole or one by one (default: dataset for one subcarrier, else sample).
    carrier_hz: float
        The carrier, for the record.
    spacing_hz: float
        The distance between subcarriers.
    links: bool
        Keep the receivers and the time axis: read links. --subband then keeps the subcarriers.
    period_ms: float
        The time between the slots of links.
    """

    variable: str | None = None
    axes: str | None = None
    array: str | None = None
    layout: Literal["cost2100", "deepmimo", "sionna", "eigenvectors"] | None = None
    like: str | None = None
    antenna_order: Literal["rows", "columns"] | None = None
    first_row: Literal["top", "bottom"] | None = None
    negative_taps: int | None = None
    nulls: Annotated[list[int] | None, Several] = None
    gain_db: float | None = None
    conjugate: Annotated[bool | None, Parameter(negative="--no-conjugate")] = None
    subcarriers: int | None = None
    subband: int | None = None
    group: str | None = None
    kind: Literal["channel", "eigenvector"] | None = None
    normalize: Literal["dataset", "sample"] | None = None
    carrier_hz: float | None = None
    spacing_hz: float | None = None
    links: bool = False
    period_ms: float | None = None


def read_channels(
    path: Path, reading: Reading | None, model: "HasLayout | None" = None, links: bool = False
) -> Any:
    """The channels or links at `path`; for a command with a `model`, on its scale."""
    import csifeed as cf
    from csifeed.channels.file import is_channel_file, is_link_file
    from csifeed.channels.layout import LinkLayout
    from csifeed.channels.simulation.presets import PRESETS

    options = asdict(reading or Reading())
    like = options.pop("like")
    if like is not None and like not in PRESETS and Path(like).is_file():
        like = read_channels(Path(like), None) if is_channel_file(like) else cf.load_scheme(like)
    links |= options.pop("links") or options["period_ms"] is not None
    links |= isinstance(getattr(like or model, "layout", None), LinkLayout)
    load = cf.load_links if links or (path.is_file() and is_link_file(path)) else cf.load_channels
    channels = load(path, like=like or model, **options)
    return channels if model is None else channels.scaled_like(model.layout)


def check_outputs(
    outputs: Iterable[Path | None], inputs: Iterable[Path | None], reading: Reading | None
) -> None:
    """No command writes over what it reads, not even with --force."""
    from csifeed.storage.atomic import check_apart

    check_apart(outputs, [*inputs, reading.like if reading else None])


def typed(settings: Mapping[str, str]) -> dict[str, Any]:
    """Free-form options as numbers, booleans and lists where they read as such."""

    def value(text: str) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            return text

    return {key.replace("-", "_"): value(text) for key, text in settings.items()}


def show(facts: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, default=str))
        return
    for key, value in facts.items():
        if value is not None:
            print(f"{key}: {'; '.join(map(str, value)) if isinstance(value, list) else value}")
