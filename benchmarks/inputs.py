"""The data sets and models that jobs start from, made once in the working folder."""

from pathlib import Path
from typing import Any

import csifeed as cf

# Arrays and grids that nothing was tuned to, as overrides of a preset.
NARROW_SHAPES = {f"{array}@1": ("umi", {"array": array}) for array in ("2x4", "6x8", "16x16")}
WIDE_SHAPES = {
    f"{array}@{subcarriers}": (
        "umi",
        {"array": array, "subcarriers": subcarriers, "spacing_hz": hz},
    )
    for array, subcarriers, hz in (("2x4", 1024, 15e3), ("6x8", 50, 180e3), ("16x16", 24, 360e3))
}
NR_SHAPES = {"1x4x2@19": ("nr-uma", {"array": "1x4x2", "subcarriers": 76})}
SHAPES = NARROW_SHAPES | WIDE_SHAPES | NR_SHAPES


def data_file(data: str, size: int | str) -> str:
    return f"{data}-{size}.h5"


def make_data(data: str, sizes: list[int]) -> None:
    preset, overrides = SHAPES.get(data, (data, {}))
    for size in sizes:
        if not Path(data_file(data, size)).exists():
            cf.simulate(preset, size, seed=size, out=data_file(data, size), **overrides)


def in_memory(data: str, size: int) -> cf.Channels:
    stored = cf.load_channels(data_file(data, size))
    return cf.Channels.of_scaled(stored.h, stored.layout, stored.factors)


def options(settings: dict[str, Any]) -> str:
    """Keywords as command-line options."""
    return " ".join(f"--{key.replace('_', '-')} {value}" for key, value in settings.items())
