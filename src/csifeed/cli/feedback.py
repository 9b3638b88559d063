"""Commands that make and run a model."""

from pathlib import Path
from typing import Annotated, Literal

from csifeed.cli.options import (
    Device,
    Force,
    Json,
    Reading,
    Several,
    check_outputs,
    read_channels,
    show,
    typed,
)


def train(
    data: Path,
    scheme: str | None = None,
    *,
    out: Path,
    bits: Annotated[list[int] | None, Several] = None,
    pilots: int | None = None,
    rank: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    validation: Path | None = None,
    start: Path | None = None,
    seed: int = 0,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
    **settings: str,
) -> None:
    """Fit a scheme to channels.

    Parameters
    ----------
    data: Path
        The training channels.
    scheme: str
        A scheme's name. By default, our best one for this kind of data.
    out: Path
        The model file to write.
    bits: list[int]
        The report lengths to serve.
    pilots: int
        The number of spatial pilots. By default every antenna is seen.
    rank: int
        For links, the number of layers.
    minutes: float
        A wall-clock budget.
    steps: int
        A budget in gradient steps, which repeats exactly.
    validation: Path
        Channels that choose checkpoints. By default a part of the data is held back.
    start: Path
        A trained network, which is trained further.
    seed: int
        Decides the start, the batches and the part held back.
    settings: str
        The scheme's own settings, such as --latent 8. For links also --memory true, --horizon 1
        and --target channel.
    """
    import csifeed as cf
    from csifeed.links.settings import LINK_KEYS
    from csifeed.schemes.model import listed
    from csifeed.storage.atomic import check_writable
    from csifeed.training.processes import process_number

    check_outputs([out], [data, validation, start], reading)
    check_writable(out, force)
    own = typed(settings) | {"rank": rank}
    earlier = None if start is None else cf.load_scheme(start)
    links = any(own.get(key) is not None for key in LINK_KEYS)
    channels = read_channels(data, reading, earlier, links=links)
    held_back = None if validation is None else read_channels(validation, reading, channels)
    model = cf.train(
        channels,
        scheme,
        bits=bits,
        pilots=pilots,
        validation=held_back,
        start=earlier,
        minutes=minutes,
        steps=steps,
        seed=seed,
        device=device,
        **own,
    )
    if process_number() == 0:
        model.save(out, force)
        show({"file": out, "scheme": model.name, "bits": listed(model.rates)}, as_json)


def encode(
    model: Path,
    data: Path,
    /,
    *,
    out: Path,
    bits: int | None = None,
    snr_db: float | None = None,
    seed: int = 0,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Observe channels and write their reports.

    Parameters
    ----------
    model: Path
        A trained model.
    data: Path
        The channels.
    out: Path
        The report file to write.
    bits: int
        The report length, if the model serves several.
    snr_db: float
        Add pilot noise at this SNR. By default there is none.
    seed: int
        Decides the noise.
    """
    import csifeed as cf
    from csifeed.storage.atomic import check_writable

    check_outputs([out], [model, data], reading)
    check_writable(out, force)
    scheme = cf.load_scheme(model, device)
    bits = scheme.check_length(bits)
    channels = read_channels(data, reading, scheme)
    file = cf.ReportFile.of(scheme, scheme.reports(channels, bits, snr_db, seed), snr_db, channels)
    file.save(out, force)
    show({"file": out, "reports": len(file), "bits": bits}, as_json)


def decode(
    model: Path,
    reports: Path,
    /,
    *,
    out: Path,
    scale_from: Path | None = None,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Turn a report file back into channels, in the shape and order of the encoded file.

    Parameters
    ----------
    model: Path
        The model that made the reports.
    reports: Path
        The report file.
    out: Path
        The .npy or .mat file to write.
    scale_from: Path
        The channels that were encoded. Where each was scaled by a factor of its own, only they
        know it; a whole set's one factor is undone without them.
    """
    import csifeed as cf
    from csifeed.handover.decoded_file import write_decoded, write_decoded_links

    check_outputs([out], [model, reports, scale_from], reading)
    scheme = cf.load_scheme(model, device)
    file = cf.ReportFile.load(reports, scheme)
    origin = None if scale_from is None else read_channels(scale_from, reading, scheme)
    write = write_decoded_links if isinstance(scheme, cf.Feedback) else write_decoded
    shape, original = write(scheme, file, origin, out, force)
    scale = (
        "original" if original else "each channel at power 1; --scale-from restores the original"
    )
    if isinstance(scheme, cf.Feedback) and scheme.link.target == "layers":
        scale = "a layer and its expected error together have power 1 per entry"
    facts = {"file": out, "channels": len(file), "shape": shape, "scale": scale}
    show(facts | {"leaves out": scheme.up_to}, as_json)


def export(
    model: Path,
    /,
    *,
    out: Path,
    data: Path | None = None,
    bits: int | None = None,
    snr_db: float | None = None,
    vectors: int = 16,
    format: Literal["npz", "mat"] = "npz",
    exchange: bool = False,
    force: Force = False,
    as_json: Json = False,
    reading: Reading | None = None,
) -> None:
    """Write a folder for a modem team: test vectors, the model and, for a network, ONNX halves.

    Parameters
    ----------
    model: Path
        A trained model.
    out: Path
        The folder to write into.
    data: Path
        Channels for the test vectors. By default they are decoded from random reports.
    bits: int
        The report length, if the model serves several.
    snr_db: float
        The SNR of the test vectors. By default there is no noise.
    vectors: int
        How many test vectors.
    format: str
        The test vectors' file type.
    exchange: bool
        Also write all of the data as the set from which a partner trains its own encoder.
    """
    import csifeed as cf
    from csifeed.handover.export import file_names

    scheme = cf.load_scheme(model)
    check_outputs(
        [out / name for name in file_names(scheme, format, exchange)], [model, data], reading
    )
    channels = None if data is None else read_channels(data, reading, scheme)
    files = cf.export(
        scheme, out, channels, bits, snr_db, vectors, format, force, exchange=exchange
    )
    show({"files": files}, as_json)
