"""Each released version of each format, rewritten as the next one.

These functions see plain JSON and tensors, and none of today's classes, so they never change.
"""

from typing import Any

Entries = dict[str, Any]


def channels_from_1(header: Entries, tensors: Entries) -> None:
    """Version 1 is a bare layout, and does not say which subcarriers are null."""
    layout = {key: header.pop(key) for key in list(header)}
    header.update(layout=layout, nulls_known=False)


def model_from_1(header: Entries, tensors: Entries) -> None:
    """Version 1 is identified by its checksum, and knows nothing of its training data."""
    layout = header["layout"]
    header["fingerprint"] = header["checksum"]
    # A set at mean power 1 has nearly all its channels in this range, even with path loss.
    gains_db = [0.0, 0.0] if layout["normalize"] == "sample" else [-35.0, 15.0]
    header["structure"] = _decided_in_version_1(header["scheme"], header["settings"])
    for name in list(tensors):
        renamed = name.replace("grammar.ladder.", "grammar.quantizer.")
        if header["scheme"] in ("tap-mixture", "pilot-mixture"):
            tensors[renamed.replace("grammar.", "syntax.")] = tensors.pop(name)
    header["training"] = {
        "gains_db": gains_db,
        "noise_on_eigenvectors": layout["kind"] == "eigenvector",
    }


def _decided_in_version_1(scheme: str, settings: Entries) -> Entries:
    """Version 1 keeps what a fit decided among the settings."""
    if scheme in ("tap-mixture", "pilot-mixture"):
        return {"bits": settings["bits"], "coder": settings.pop("structure")}
    decided = {"bits", "taps", "offset", "value_bits", "components", "latent", "levels"}
    decided |= {"direction_bits", "stage_bits", "combination", "r"}
    return {key: value for key, value in settings.items() if key in decided}


def results_from_1(header: Entries, tensors: Entries) -> None:
    """Version 1 shows a padded report at the length of its budget."""
    for point in header.get("points", []):
        point["budget"] = point.get("bits")


def export_from_1(header: Entries, tensors: Entries) -> None:
    header["layout"]["nulls"] = []
    header["structure"] = _decided_in_version_1(header["scheme"], header["settings"])
