"""Check a folder from `csifeed export` as its receiver would, with no csifeed and no torch.

    python check_handover.py FOLDER

It needs numpy and safetensors, and onnxruntime for a network. It follows docs/handover.md.
"""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


class RangeDecoder:
    def __init__(self, bits):
        self.bits, self.offset, self.width = iter(bits.tolist()), 0, 2**64 - 1
        self.shift_in(64)

    def shift_in(self, count):
        for _ in range(count):
            self.offset = 2 * self.offset + next(self.bits, 0)

    def read(self, counts):
        if len(counts) == 1:
            return 0
        ends, scale = np.cumsum(counts), self.width >> 24
        point = min(self.offset // scale, 2**24 - 1)  # only damaged bits lie past the table
        symbol = int(np.searchsorted(ends, point, side="right"))
        self.offset -= scale * int(ends[symbol] - counts[symbol])
        self.width = scale * int(counts[symbol])
        if self.width < 2**32:
            self.width <<= 32
            self.shift_in(32)
        return symbol


def read_taps(report, syntax, most_taps):
    """The level, gain and beam, and each tap's strength, delay and label."""
    length_class = np.clip((len(report) ** 3).bit_length() - 12, 0, 31)
    decoder, taps = RangeDecoder(report), []
    level = decoder.read(syntax["level.counts"][length_class])
    if level == 0:
        return decoder, (0, 0, 0), taps
    gain, beam = decoder.read(syntax["gain.counts"][0]), decoder.read(syntax["beam.counts"][0])
    strength, group = max(1, level // 2), 16
    while strength:
        delay = decoder.read(syntax["delay.counts"][min(len(taps), 3)])
        label = decoder.read(syntax["label.counts"][group])
        taps.append((strength, delay, label))
        group, context = syntax["components.groups"][label], strength + 32 * (len(taps) > 1)
        strength = decoder.read(syntax["strength.counts"][context]) if len(taps) < most_taps else 0
    return decoder, (level, gain, beam), taps


def read_values(decoder, scales, syntax, states):
    """One real value, in steps, for each scale."""
    shifts = np.maximum(scales - 12, 0) // 4
    tables = np.maximum(scales - 4 * shifts + 11, 0)
    symbols = np.zeros_like(scales)
    for i in np.argsort(tables, kind="stable"):
        if tables[i]:
            symbols[i] = decoder.read(syntax["quantizer.counts"][tables[i]]) - 127
    values, state = syntax["quantizer.centroids"][tables, symbols + 127].astype(float), 0
    for i in np.flatnonzero(tables):
        index, cells = symbols[i], 2 ** shifts[i]
        if shifts[i]:
            index = index * cells + decoder.read([2**24 // cells] * cells)
            values[i] = index - cells / 2 + (0.25 if states == 8 else 0.5)
        if states == 8:
            values[i] *= -1 if state % 2 else 1
            state = (state // 2) ^ 5 * (state % 2) ^ 2 * (index % 2)
    return values


def steering(beam, array, oversampling):
    if not oversampling:
        return 1
    rows, columns, polarizations = [*map(int, array.split("x")), 1][:3]
    across, down = (size * oversampling if size > 1 else 1 for size in (columns, rows))
    _, column, row = np.indices((polarizations, columns, rows)).reshape(3, -1)
    return np.exp(2j * np.pi * (beam // down * column / across + beam % down * row / down))


def decode_taps(report, coder, layout, structure):
    syntax = {name.removeprefix("syntax."): tensor for name, tensor in coder.items()}
    decoder, (level, gain, beam), taps = read_taps(report, syntax, structure["taps"])
    if not taps:
        return 0 * coder["radio.response"]
    strengths, delays, labels = np.array(taps).T
    delays[1:] += structure["relative_delays"] * delays[0]
    offsets = syntax["components.offsets"][labels]
    scales = 2 * strengths[:, None] + level % 2 - 2 + offsets
    if layout["kind"] == "eigenvector":
        scales[0, 0] = -100
    values = read_values(decoder, scales.repeat(2), syntax, structure["states"])
    values = values.view(complex).reshape(scales.shape) * 2 ** ((2 * (gain - 40) - level) / 4)
    if layout["kind"] == "eigenvector":
        values[0, 0] = 2 ** (offsets[0, 0] / 4)
    vectors = np.einsum("tac,tc->ta", syntax["components.bases"][labels], values)
    vectors = vectors.reshape(-1, len(coder["radio.response"]))
    vectors *= steering(beam, layout["array"], structure["beam_oversampling"])
    turns = np.outer(delays, np.arange(structure["tones"])) / structure["grid"]
    q, r = np.linalg.qr((np.exp(-2j * np.pi * turns) * coder["profiles"]).T)
    tones = vectors.T @ (q * r.diagonal() / abs(r.diagonal())).T
    return tones[:, coder["radio.places"]] * coder["radio.response"]


def from_version_1(coder, facts):
    """It has other names, no radio, one flat profile and no trellis."""
    coder = {
        n.replace("grammar", "syntax").replace("ladder", "quantizer"): t for n, t in coder.items()
    }
    shape = len(coder["uncertainty.typical"]), facts["layout"]["subcarriers"]
    coder |= {"radio.response": np.ones(shape), "radio.places": np.arange(shape[1])}
    coder["profiles"], half = np.ones((1, shape[1])), coder["syntax.quantizer.centroids"]
    coder["syntax.quantizer.centroids"] = np.hstack([-half[:, :0:-1], half])
    added = {"tones": shape[1], "relative_delays": False, "states": 1}
    return coder, facts["settings"]["structure"] | added


def check_taps(folder, facts, vectors):
    model = load_file(folder / "reference.safetensors")
    coder = {name.removeprefix("coder.").removeprefix("taps."): t for name, t in model.items()}
    coder, structure = (
        from_version_1(coder, facts)
        if facts["version"] == 1
        else (coder, facts["structure"]["coder"])
    )
    found = np.array([decode_taps(r, coder, facts["layout"], structure) for r in vectors["bits"]])
    expected = vectors["mean"]
    found = model["coder.lift"] @ found if "coder.lift" in model else found
    found, expected = (np.delete(h, facts["layout"].get("nulls", []), 2) for h in (found, expected))
    if facts["up_to"] == "subband-scale":
        found, expected = (h / np.linalg.norm(h, axis=1, keepdims=True) for h in (found, expected))
    return abs(found - expected).max((1, 2)) <= 1e-4 * abs(expected).max((1, 2))


def check_network(folder, facts, vectors):
    import onnxruntime

    pairs = np.stack([vectors["observation"].real, vectors["observation"].imag], -1)
    terminal = onnxruntime.InferenceSession(folder / "terminal.onnx")
    (symbols,) = terminal.run(None, {"observation": pairs})
    agreeing, start = np.ones(len(symbols), bool), 0
    for found, width in zip(symbols.T, facts["symbol_bits"], strict=True):
        field = vectors["bits"][:, start : start + width] @ 2 ** np.arange(width)[::-1]
        start += width
        if width == 32:
            agreeing &= np.isclose(found, field.astype(np.uint32).view(np.float32), 1e-3, 1e-3)
        else:
            agreeing &= found == field
    return agreeing


def check(folder):
    """Which of the test vectors are reproduced."""
    facts = json.loads((folder / "export.json").read_text())
    vectors = dict(np.load(folder / "vectors.npz"))
    if "symbol_bits" in facts:
        return check_network(folder, facts, vectors)
    if "delays" in vectors:
        return check_taps(folder, facts, vectors)
    sys.exit(f"this program checks networks and tap reports, not those of {facts['scheme']}")


if __name__ == "__main__":
    agreeing = check(Path(sys.argv[1]))
    print(f"{agreeing.sum()} of {len(agreeing)} test vectors agree")
    sys.exit(0 if agreeing.all() else 1)
