"""`simulate` beside Sionna's own call: `python -m benchmarks.simulation`."""

import csifeed as cf
from benchmarks.sionna_reference import sionna_channels, sionna_model
from benchmarks.timing import peak_megabytes, timed
from csifeed.channels.presets import Cell, scenario

PRESETS = ("umi", "indoor", "outdoor", "nr-uma")


def sionna_rate(cell: Cell) -> float:
    """Channels per second at Sionna's best batch size. It is not charged for eigenvectors."""
    rates = []
    for batch in (50, 125, 250, 500):
        model = sionna_model(cell)
        rates.append(batch / timed(lambda m=model, b=batch: sionna_channels(m, cell, b))[0])
    return max(rates)


def main() -> None:
    cf.simulate("umi", 10)
    idle = peak_megabytes()
    output = cf.simulate("indoor", 100_000).h.nbytes / 1e6
    print(f"100,000 indoor channels: {peak_megabytes() - idle - output:.0f} MB beyond the output")
    print("preset    csifeed/s  Sionna/s  speed-up")
    for preset in PRESETS:
        ours = 10_000 / timed(lambda p=preset: cf.simulate(p, 10_000))[0]
        theirs = sionna_rate(scenario(preset))
        print(f"{preset:9} {ours:9.0f} {theirs:9.0f} {ours / theirs:8.1f}x")


if __name__ == "__main__":
    main()
