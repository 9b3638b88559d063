"""Time everything: `python -m benchmarks [SUITE ...] [--only TEXT] [--out FILE.csv]`."""

import argparse
import contextlib
import csv
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import precoders, presets, readers, schemes
from benchmarks.floor import machine_rates
from benchmarks.job import SIZES, Job, apart, measure
from benchmarks.timing import timed_command
from csifeed import CsifeedError

MODULES = {"presets": presets, "readers": readers, "precoders": precoders, "schemes": schemes}
SUITES = {name: module.usual_jobs for name, module in MODULES.items()}
SUITES |= {f"{name}-shapes": module.shape_jobs for name, module in MODULES.items()}
COLUMNS = [
    *("step", "subject", "data", "size"),
    *(f"{way}_{size}_s" for way in ("python", "command") for size in SIZES),
    *("python_peak_mb", "command_peak_mb", "floor_s", "baseline", "baseline_s"),
    *("quality", "baseline_quality", "refused"),
]


def rows_of(jobs: Iterator[Job], only: str) -> Iterator[dict[str, Any]]:
    seconds, refused = {}, set()
    for job in jobs:
        if only not in f"{job.subject} {job.data}" or (job.subject, job.data) in refused:
            continue
        try:
            row = measure(job)
        except CsifeedError as error:  # a shape past a stated limit
            refused.add((job.subject, job.data))
            yield {"step": job.step, "subject": job.subject, "data": job.data, "refused": error}
            continue
        seconds[job.step, job.data, job.subject] = row["python_usual_s"]
        if job.rival != job.subject and (job.step, job.data, job.rival) in seconds:
            row |= {"baseline": job.rival, "baseline_s": seconds[job.step, job.data, job.rival]}
        yield {key: f"{v:.4g}" if isinstance(v, float) else v for key, v in row.items()}


def line(row: dict[str, Any]) -> str:
    def cells(way: str) -> str:
        times = " ".join(f"{row.get(f'{way}_{size}_s', '-'):>9}" for size in SIZES)
        return f"{times} {row.get(f'{way}_peak_mb', '-'):>6}"

    start = f"{row['step']:8} {row['subject']:17} {row['data']:18}"
    if "refused" in row:
        return f"{start} refused: {row['refused']}"
    baseline = f"{row['baseline_s']:>9} {row['baseline']}" if "baseline" in row else ""
    return f"{start} {cells('python')} | {cells('command')} | {row['floor_s']:>9} {baseline}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--only", default="", help="jobs with this text in their subject or data")
    parser.add_argument("--out", type=Path, default=Path("speed.csv"))
    given = parser.parse_args()
    if unknown := set(given.suites) - SUITES.keys():
        parser.error(f"no suite is named {', '.join(unknown)}")

    products, copies = apart(machine_rates)
    print(f"{products / 1e9:.0f} G multiply-adds and {copies / 1e9:.0f} GB a second")
    print(f"csifeed --help: {min(timed_command('--help')[0] for _ in range(3)):.2f} s")
    print("Seconds for one, a usual set and ten times that, and peak MB: in Python | as a command")
    print("| the usual set's floor and baseline")
    with given.out.open("w", newline="", buffering=1) as file:
        table = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        table.writeheader()
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            for suite in given.suites or SUITES:
                for row in rows_of(SUITES[suite](), given.only):
                    table.writerow(row)
                    print(line(row), flush=True)


if __name__ == "__main__":
    main()
