"""Commands that compare schemes."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from csifeed.cli.options import Device, Force, Json, Reading, Several, check_outputs, read_channels

if TYPE_CHECKING:
    from csifeed.studies.results import Results

Cache = Annotated[
    Path | None, Parameter(help="Where data, models and scores are kept (default: OUT/cache).")
]
Scheduler = Annotated[str | None, Parameter(help="Spread the jobs over this Dask scheduler.")]
Full = Annotated[bool, Parameter(help="Use the study's [full] sample counts and schedule.")]
DataFolder = Annotated[Path | None, Parameter(help="The folder that holds the study's data files.")]
RECIPES = Path(__file__).parent.parent / "studies" / "recipes"


def demo(
    *,
    out: Path = Path("csifeed-demo"),
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Simulate, train and compare in a few minutes, wideband and then multi-user, with a page each.

    With --json, only the multi-user study runs.

    Parameters
    ----------
    out: Path
        The folder to write into.
    """
    status = 0
    if not as_json:
        status = run(
            RECIPES / "demo-wideband.toml", out=out / "wideband", device=device, force=force
        )
        print()
    return status | run(RECIPES / "demo.toml", out=out, device=device, force=force, as_json=as_json)


def evaluate(
    *models: Path,
    data: Path,
    users: Annotated[list[int] | None, Several] = None,
    snr_db: Annotated[list[float] | None, Several] = None,
    bits: Annotated[list[int] | None, Several] = None,
    precoder: str | None = None,
    reconstruction: Path | None = None,
    declared_bits: int | None = None,
    perfect_observation: bool = False,
    allow_trained: bool = False,
    loss: Annotated[list[float] | None, Several] = None,
    warm_up: int = 5,
    groups: int = 500,
    seed: int = 0,
    out: Path | None = None,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Score models on test channels.

    Parameters
    ----------
    models: Path
        Model files.
    data: Path
        The test channels; all of them are scored.
    users: list[int]
        Also give the sum-rate of so many users.
    snr_db: list[float]
        The SNR of the pilots and the link. By default the pilots have no noise.
    bits: list[int]
        The report lengths. By default, each model's own.
    precoder: str
        mrt, zf, rzf, robust_rzf, wmmse, stochastic_wmmse, statistical_wmmse, or best. By default
        statistical_wmmse for a belief with a covariance, else wmmse.
    reconstruction: Path
        Estimates made elsewhere, stored as the data is: in its shape, order and scale.
    declared_bits: int
        The report length that the reconstruction claims.
    perfect_observation: bool
        Keep the noise on the link, but not on the pilots.
    allow_trained: bool
        Score channels that a model was trained on.
    loss: list[float]
        For links, the share of the reports that are lost.
    warm_up: int
        For links, so many first reports are not scored.
    groups: int
        The least number of user groups.
    seed: int
        Decides the noise and the groups.
    out: Path
        Also write the results and their page into this folder.
    """
    import csifeed as cf

    if (reconstruction is None) != (declared_bits is None) or not (models or reconstruction):
        raise cf.CsifeedError("name model files, or give both --reconstruction and --declared-bits")
    if out is not None:
        from csifeed.studies.reporting.output import FILES, check_output

        check_outputs([out / name for name in FILES], [*models, data, reconstruction], reading)
        check_output(out, force)
    sources: list[Any] = [cf.load_scheme(model, device) for model in models]
    test = read_channels(data, reading, sources[0] if sources else None)
    if reconstruction is not None and declared_bits is not None:
        sources.append(
            cf.Reconstruction.load(
                reconstruction, test, declared_bits, reading.variable if reading else None
            )
        )
    results = cf.evaluate(
        sources,
        test,
        users=users,
        snr_db=snr_db,
        bits=bits,
        precoder=precoder,
        seed=seed,
        groups=groups,
        perfect_observation=perfect_observation,
        allow_trained=allow_trained,
        loss=loss,
        warm_up=warm_up,
    )
    _show(results, None if out is None else results.save(out, force), as_json)


def run(
    study: Path,
    /,
    *,
    out: Path = Path("results"),
    test: Path | None = None,
    data: DataFolder = None,
    cache: Cache = None,
    scheduler: Scheduler = None,
    full: Full = False,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Run a study file. An interrupted run goes on where it stopped.

    Parameters
    ----------
    study: Path
        The TOML file.
    out: Path
        The folder for the results and their page.
    test: Path
        Score these channels in place of the study's own test set.
    """
    import csifeed as cf
    from csifeed.studies.reporting.output import PAGE
    from csifeed.studies.running.folder import folder_for

    results = cf.run_study(
        study,
        out,
        force=force,
        cache=cache,
        scheduler=scheduler,
        device=device,
        full=full,
        test=test,
        data_folder=data,
    )
    _show(results, folder_for(results, out) / PAGE, as_json)
    for failure in results.failures:
        print(f"csifeed: error: job {failure.job} failed: {failure.message}", file=sys.stderr)
    return 1 if results.failures else 0


def reproduce(
    name: Literal[
        "vqvae",
        "scenet",
        "two-path",
        "nr",
        "wideband",
        "pilots",
        "measured",
        "layers",
        "time",
        "throughput",
        "rivals",
    ],
    /,
    *,
    out: Path = Path("results"),
    cache: Cache = None,
    scheduler: Scheduler = None,
    full: Full = False,
    data: DataFolder = None,
    copy: bool = False,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
) -> int:
    """Run the studies behind a paper's figures, or behind our own.

    Parameters
    ----------
    name: str
        Which figures.
    out: Path
        The folder that gets one folder for each study.
    copy: bool
        Only copy the study files into OUT, to be edited and run on other data.
    """
    from csifeed.storage.atomic import atomic

    if name == "measured" and data is None and not copy:
        from csifeed.errors import CsifeedError

        raise CsifeedError(
            "reproduce measured needs --data, a folder with polyu_wifi.npz, wsr_aperture.npz and "
            "techtile.npz; docs/measured.md describes them"
        )
    status = 0
    for study in sorted(RECIPES.glob(f"{name}*.toml")):
        if copy:
            with atomic(out / study.name, force) as scratch:
                scratch.write_bytes(study.read_bytes())
            print(out / study.name)
            continue
        if not as_json:
            print(f"\n{study.stem}")
        status |= run(
            study,
            out=out / study.stem,
            cache=cache or out / "cache",
            data=data,
            scheduler=scheduler,
            full=full,
            device=device,
            force=force,
            as_json=as_json,
        )
    return status


def _show(results: "Results", page: Path | None, as_json: bool) -> None:
    from csifeed.studies.reporting.answer import answer
    from csifeed.studies.reporting.table_formats import as_text
    from csifeed.studies.reporting.tables import (
        cell_table,
        layer_table,
        main_table,
        savings_table,
        target_table,
    )

    if as_json:
        print(results.to_json(indent=None))
        return
    cell = cell_table(results)
    print(as_text(cell if cell.rows else main_table(results, brief=True)))
    for table in (layer_table(results), savings_table(results), target_table(results)):
        if table.rows:
            print(f"\n{table.title}\n{as_text(table)}")
    print(f"\n{answer(results)}")
    print(f"Scored on {results.test_channels} {results.layout}. ± is the 95% interval.")
    for warning in results.warnings:
        print(warning)
    if page is not None:
        print(f"Report: {page.resolve()}")
