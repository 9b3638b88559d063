"""Each scheme's training, encoding and decoding, beside the classical scheme for the same data."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import csifeed as cf
from benchmarks.inputs import (
    NARROW_SHAPES,
    NR_SHAPES,
    WIDE_SHAPES,
    data_file,
    in_memory,
    make_data,
    options,
)
from benchmarks.job import SIZES, Job, apart

# A fit's fixed costs and its growth with the data show in a few steps.
USUAL_STEPS, SHAPE_STEPS = 10, 3
FEWEST_TO_TRAIN = 20
FEW_PILOTS = {"bits": 40, "pilots": 8}
# In each list the classical scheme comes first, as the others' baseline.
NARROW = [
    *((name, FEW_PILOTS) for name in ("dft", "pilot-mixture", "vqvae-s", "vqvae-i")),
    *(("ae", {"pilots": 8}), ("lloyd", {"bits": 40}), ("tap-mixture", {"bits": 40})),
]
WIDE = [
    *((name, {"bits": 512}) for name in ("pca", "tap-mixture", "csinet", "crnet")),
    *((name, {"bits": 2048}) for name in ("scenet", "scenet-dense", "csinet-sm", "csinet-pm")),
    ("pilot-mixture", {"bits": 256, "pilots": 8}),
]
NR = [("etype2", {"bits": 111}), ("type1", {}), ("transformer", {"bits": 112})]
NR += [("tap-mixture", {"bits": 111})]
SHAPE_SIZES = {"usual": 500}


def usual_jobs() -> Iterator[Job]:
    for data, schemes in (("umi", NARROW), ("outdoor", WIDE), ("nr-uma", NR)):
        yield from _jobs(data, schemes, SIZES, USUAL_STEPS)


def shape_jobs() -> Iterator[Job]:
    for shapes, schemes in ((NARROW_SHAPES, NARROW), (WIDE_SHAPES, WIDE), (NR_SHAPES, NR)):
        for data in shapes:
            yield from _jobs(data, schemes, SHAPE_SIZES, SHAPE_STEPS)


def _jobs(
    data: str, schemes: list[tuple[str, Any]], sizes: dict[str, int], fit_steps: int
) -> Iterator[Job]:
    training_sizes = {name: max(size, FEWEST_TO_TRAIN) for name, size in sizes.items()}
    apart(make_data, data, [*sizes.values(), *training_sizes.values()])
    channels = data_file(data, "{size}")
    for name, settings in schemes:
        # The commands leave the files that the next step reads.
        stem, settings = f"{data}-{name}", settings | {"steps": fit_steps}
        model, reports = f"{stem}-{sizes['usual']}.model", f"{stem}-{{size}}.reports"
        steps = {
            "train": (
                partial(_training, data, name, settings),
                f"{channels} {name} {options(settings)} --out {stem}-{{size}}.model",
            ),
            "encode": (partial(_encoding, model, data), f"{model} {channels} --out {reports}"),
            "decode": (partial(_decoding, model, reports), f"{model} {reports} --out decoded.npy"),
        }
        for step, (prepare, arguments) in steps.items():
            used = training_sizes if step == "train" else sizes
            command = f"{step} {arguments} --force"
            yield Job(step, name, data, prepare, command, used, rival=schemes[0][0])


def _training(data: str, name: str, settings: dict[str, Any], size: int) -> partial:
    return partial(cf.train, in_memory(data, size), name, **settings)


def _encoding(model: str, data: str, size: int) -> partial:
    scheme = cf.load_scheme(model)
    return partial(scheme.encode, scheme.observe(in_memory(data, size)))


def _decoding(model: str, reports: str, size: int) -> partial:
    file = cf.ReportFile.load(reports.format(size=size))
    return partial(cf.load_scheme(model).decode, file.reports())
