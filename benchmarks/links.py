"""Links beside Sionna's own call, and the default fit: `python -m benchmarks.links`."""

import contextlib
import tempfile
from functools import partial

import torch

import csifeed as cf
from benchmarks.sionna_reference import sionna_links, sionna_model
from benchmarks.timing import timed, timed_command
from csifeed.channels.simulation.motion import Motion
from csifeed.channels.simulation.presets import link_scenario

LINKS = 1000
COMMANDS = [
    "simulate nr-uma --links --samples 10000 --out one-slot.h5",
    "train one-slot.h5 --rank 4 --out model",
    "simulate nr-uma --slots 8 --samples 2000 --out moving.h5",
    "train moving.h5 --memory true --out memory",
    # Ten times the slots must take no more memory.
    *(f"simulate nr-uma --slots {n} --samples 20 --seed 1 --out {n}.h5" for n in (20, 200)),
    *(f"evaluate memory --data {n}.h5 --bits 60" for n in (20, 200)),
]


def sionna_seconds(motion: Motion) -> float:
    """For each link, at Sionna's best batch size."""
    cell = link_scenario("nr-uma")

    def seconds(batch: int) -> float:
        draw = partial(sionna_links, sionna_model(cell), cell, motion, torch.ones(batch, 3))
        return timed(draw)[0] / batch

    return min(map(seconds, (10, 25, 50, 100)))


def main() -> None:
    cf.simulate_links("nr-uma", 1)  # imports Sionna
    for slots in (1, 8):
        ours = timed(partial(cf.simulate_links, "nr-uma", LINKS, slots=slots))[0] / LINKS
        theirs = sionna_seconds(Motion(slots=slots))
        print(f"slots={slots}: {1 / ours:.0f} links a second, {theirs / ours:.1f}x Sionna")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for command in COMMANDS:
            seconds, megabytes = timed_command(command)
            print(f"csifeed {command}: {megabytes:.0f} MB, {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
