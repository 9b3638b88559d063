"""Each released version of each format, rewritten as the next one.

These functions see plain JSON and tensors, and none of today's classes, so they never change.
"""

from typing import Any

import torch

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
    header["structure"] = _decided_in_version_1(header)
    if _has_taps(header):
        _tap_tensors_from_1(tensors, layout["subcarriers"])
    header["training"] = {
        "gains_db": gains_db,
        "noise_on_eigenvectors": layout["kind"] == "eigenvector",
    }


def _has_taps(header: Entries) -> bool:
    several = header["layout"]["subcarriers"] > 1
    return header["scheme"] == "tap-mixture" or (header["scheme"] == "pilot-mixture" and several)


def _tap_tensors_from_1(tensors: Entries, subcarriers: int) -> None:
    """A tap coder of version 1 has no radio, one flat profile and no trellis."""
    for name in list(tensors):
        renamed = name.replace("grammar.ladder.", "grammar.quantizer.")
        tensors[renamed.replace("grammar.", "syntax.")] = tensors.pop(name)
    coder = "coder." if "coder.searched" in tensors else "coder.taps."
    antennas = len(tensors[f"{coder}uncertainty.typical"])
    magnitudes, spectrum = (
        tensors[f"{coder}syntax.quantizer.centroids"],
        torch.logspace(0, -4, antennas),
    )
    added = {
        "syntax.quantizer.centroids": torch.cat([-magnitudes[:, 1:].flip(1), magnitudes], 1),
        "radio.response": torch.ones(antennas, subcarriers, dtype=torch.complex64),
        "radio.places": torch.arange(subcarriers),
        "profiles": torch.full((1, subcarriers), subcarriers**-0.5, dtype=torch.complex64),
        "spectrum": spectrum / spectrum.sum(),
        "uncertainty.excess": torch.ones(64),
        "uncertainty.corrections": torch.ones(32),
    }
    tensors.update({coder + name: tensor for name, tensor in added.items()})


def _decided_in_version_1(header: Entries) -> Entries:
    """Version 1 keeps what a fit decided among the settings."""
    settings = header["settings"]
    if header["scheme"] in ("tap-mixture", "pilot-mixture"):
        coder = settings.pop("structure")
        if _has_taps(header):
            coder |= {"tones": header["layout"]["subcarriers"], "profiles": 1}
            coder |= {"relative_delays": False, "states": 1}
        return {"bits": settings["bits"], "coder": coder}
    decided = {"bits", "taps", "offset", "value_bits", "components", "latent", "levels"}
    decided |= {"direction_bits", "stage_bits", "combination", "r"}
    return {key: value for key, value in settings.items() if key in decided}


def results_from_1(header: Entries, tensors: Entries) -> None:
    """Version 1 shows a padded report at the length of its budget."""
    for point in header.get("points", []):
        point["budget"] = point.get("bits")


def export_from_1(header: Entries, tensors: Entries) -> None:
    header["layout"]["nulls"] = []
    header["structure"] = _decided_in_version_1(header)
