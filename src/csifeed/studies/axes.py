"""The axes along which a study can sweep."""

from typing import Any, NamedTuple


class Axis(NamedTuple):
    caption: str  # of one value
    heading: str  # of a table's column
    plot_title: str | None  # None if its values are no numbers


# In the order of a table's columns. `Sweep` has a list for each, and `Place` a value.
AXES = {
    "rank": Axis("rank {}", "Rank", None),
    "bits": Axis("{} bits", "Bits", "Report length (bits)"),
    "pilots": Axis("{} pilots", "Pilots", "Pilots (count)"),
    "users": Axis("{} users", "Users", "Users (count)"),
    "snr_db": Axis("{:g} dB", "SNR (dB)", "SNR (dB)"),
    "speed_kmh": Axis("{:g} km/h", "Speed (km/h)", "Speed (km/h)"),
    "period_ms": Axis("a report every {:g} ms", "Period (ms)", "Time between reports (ms)"),
    "delay": Axis("delay {}", "Delay (periods)", "Time until a report is used (periods)"),
    "loss": Axis("{:.0%} lost", "Lost", "Share of reports lost"),
    "array": Axis("array {}", "Array", None),
}
# Those that are chosen for each model. The others are conditions, under which lines compare.
MODEL_AXES = ("bits", "pilots")
LINK_AXES = ("rank", "speed_kmh", "period_ms", "delay", "loss")
CONDITION_AXES = tuple(name for name in AXES if name not in MODEL_AXES)


def caption(sweep: dict[str, Any]) -> str:
    return ", ".join(
        axis.caption.format(sweep[name]) for name, axis in AXES.items() if name in sweep
    )
