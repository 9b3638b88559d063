"""Each scheme's encoding and decoding, alone and in bulk: `python -m benchmarks.schemes`.

With `--shapes`, the default schemes on arrays and grids that nothing was tuned to.
"""

import sys
from functools import cache, partial
from typing import Any

import csifeed as cf
from benchmarks.timing import timed

USUAL = [
    ("indoor", "tap-mixture", {"bits": 512}),
    ("outdoor", "tap-mixture", {"bits": 512}),
    ("outdoor", "tap-mixture", {"bits": 512, "light": True}),
    *(("indoor", name, {"bits": 512, "steps": 1}) for name in ("scenet", "csinet", "crnet", "pca")),
    *(("nr-uma", "etype2", {"combination": number}) for number in (1, 6)),
    ("nr-uma", "type1", {}),
    *(
        ("umi", name, {"bits": 40, "pilots": 8, "steps": 5})
        for name in ("pilot-mixture", "vqvae-s", "dft")
    ),
]
SHAPES = [("2x4", 1), ("6x8", 1), ("16x16", 1), ("2x4", 1024), ("6x8", 50), ("16x16", 50)]


@cache
def channels(preset: str) -> cf.Channels:
    return cf.simulate(preset, 22_000)


def row(
    title: str, training: cf.Channels, test: cf.Channels, name: str | None, settings: Any
) -> None:
    fitting, scheme = timed(partial(cf.train, training, name, **settings), repeats=1)
    observation, cells = scheme.observe(test), []
    for rows, repeats in ((1, 20), (len(test) // 10, 2), (len(test), 1)):
        encoding, report = timed(partial(scheme.encode, observation[:rows]), repeats)
        decoding, _ = timed(partial(scheme.decode, report), repeats)
        cells += [
            f"{1e3 * t:9.2f}" if rows == 1 else f"{rows / t:9.0f}" for t in (encoding, decoding)
        ]
    print(f"{title:12} {scheme.label:22} {scheme.rates[0]:5} {fitting:6.0f}", *cells, flush=True)


def main() -> None:
    print(f"{'':48} {'one report, ms':>19} {'a tenth, per s':>19} {'all, per s':>19}")
    print(f"{'data':12} {'scheme':22} {'bits':>5} {'fit, s':>6}", *["   encode    decode"] * 3)
    if "--shapes" not in sys.argv:
        for preset, name, settings in USUAL:
            row(preset, channels(preset)[2000:], channels(preset)[:2000], name, settings)
        return
    for array, subcarriers in SHAPES:
        data = cf.simulate("umi", 3000, array=array, subcarriers=subcarriers, spacing_hz=60e3)
        for settings in ({"bits": 256}, {"bits": 40, "pilots": 6}):
            row(f"{array}, {subcarriers}", data[1000:], data[:1000], None, settings | {"steps": 10})


if __name__ == "__main__":
    main()
