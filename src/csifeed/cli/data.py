"""Commands that make and describe files."""

from pathlib import Path

from csifeed.cli.options import Force, Json, Reading, check_outputs, read_channels, show, typed


def simulate(
    preset: str,
    /,
    *,
    out: Path,
    samples: int = 10_000,
    seed: int = 0,
    links: bool = False,
    force: Force = False,
    as_json: Json = False,
    **overrides: str,
) -> None:
    """Draw channels from a preset, or trace them in a scene.

    Parameters
    ----------
    preset: str
        umi, indoor, outdoor, office, nr-uma, nr-umi, nr-inh, cdl-a to cdl-e, two-path, or rt
        with --scene.
    out: Path
        The HDF5 file to write.
    samples: int
        How many channels.
    seed: int
        The same seed gives the same channels.
    links: bool
        Keep every antenna of the terminal. --slots, --period-ms and --speed-kmh imply it.
    overrides: str
        Any setting of the preset, such as --array 2x8 or --carrier-hz 3.5e9.
    """
    import csifeed as cf

    check_outputs([out], [Path(overrides["scene"])] if "scene" in overrides else [], None)
    settings = typed(overrides)
    links = links or bool(settings.keys() & {"slots", "period_ms", "speed_kmh"})
    draw = cf.simulate_links if links else cf.simulate
    channels = draw(preset, samples, seed, out=out, force=force, **settings)
    show(
        {
            "file": out,
            "links" if links else "channels": len(channels),
            "data": str(channels.layout),
        },
        as_json,
    )


def import_(
    path: Path,
    /,
    *,
    out: Path,
    test_out: Path | None = None,
    test_fraction: float = 0.1,
    blocks: int | None = None,
    seed: int = 0,
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Convert a .mat, .npy, .npz or HDF5 file, or a folder of them, into a data set.

    Parameters
    ----------
    path: Path
        The file or folder to read.
    out: Path
        The HDF5 file to write.
    test_out: Path
        Split a test part off into this file.
    test_fraction: float
        The share of that test part.
    blocks: int
        Split into so many runs of consecutive channels, not at random.
    seed: int
        Decides the split.
    """
    from csifeed.errors import CsifeedError
    from csifeed.storage.atomic import atomic, check_writable

    check_outputs([out, test_out], [path], reading)
    check_writable(out, force)
    if test_out is not None and check_writable(test_out, force).resolve() == out.resolve():
        raise CsifeedError("--out and --test-out name the same file")
    channels = read_channels(path, reading)
    facts = {"file": out, "channels": len(channels), "data": str(channels.layout)}
    if test_out is None:
        channels.save(out, force)
    else:
        rest, test = channels.split(seed, (1 - test_fraction, test_fraction), blocks)
        with atomic(test_out, force) as scratch:
            test.save(scratch)
            rest.save(out, force)
        facts |= {"channels": len(rest), "test file": test_out, "test channels": len(test)}
    show(facts, as_json)


def inspect(
    path: Path,
    /,
    *,
    out: Path | None = None,
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Describe a data set, model, report file or result, or list a foreign file's variables.

    Parameters
    ----------
    path: Path
        The file to describe.
    out: Path
        For channels: draw their beam and delay profiles, gain spread and eigenvalues into this
        .png, .svg or .pdf file.
    """
    from csifeed.cli.inspection import describe_channels, describe_file
    from csifeed.errors import CsifeedError
    from csifeed.storage.atomic import atomic

    check_outputs([out], [path], reading)
    if out is None and reading in (None, Reading()):
        show(describe_file(path), as_json)
        return
    channels = read_channels(path, reading)
    if out is not None:
        from csifeed.studies.reporting.data_plots import profile_figure
        from csifeed.studies.reporting.output import rendered

        if out.suffix not in (".png", ".svg", ".pdf"):
            raise CsifeedError(f"{out}: the suffix must be .png, .svg or .pdf")
        with atomic(out, force) as scratch:
            scratch.write_bytes(rendered(profile_figure(channels), out.suffix[1:]))
    show(describe_channels(channels) | {"picture": out}, as_json)
