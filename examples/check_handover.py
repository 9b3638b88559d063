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


def read_values(decoder, scales, syntax):
    """One real value, in steps, for each scale."""
    shifts = np.maximum(scales - 12, 0) // 4
    tables = np.maximum(scales - 4 * shifts + 11, 0)
    symbols = np.zeros_like(scales)
    for i in np.argsort(tables, kind="stable"):
        if tables[i]:
            symbols[i] = decoder.read(syntax["quantizer.counts"][tables[i]]) - 127
    values = np.sign(symbols) * syntax["quantizer.centroids"][tables, abs(symbols)].astype(float)
    for i in np.flatnonzero(shifts):
        cells = 2 ** shifts[i]
        values[i] = (symbols[i] - 0.5) * cells + decoder.read([2**24 // cells] * cells) + 0.5
    return values


def steering(beam, array, oversampling):
    if not oversampling:
        return 1
    rows, columns, polarizations = [*map(int, array.split("x")), 1][:3]
    across, down = (size * oversampling if size > 1 else 1 for size in (columns, rows))
    _, column, row = np.indices((polarizations, columns, rows)).reshape(3, -1)
    return np.exp(2j * np.pi * (beam // down * column / across + beam % down * row / down))


def decode_taps(report, syntax, layout, structure):
    decoder, (level, gain, beam), taps = read_taps(report, syntax, structure["taps"])
    if not taps:
        return np.zeros((syntax["components.bases"].shape[1], layout["subcarriers"]))
    strengths, delays, labels = np.array(taps).T
    offsets = syntax["components.offsets"][labels]
    scales = 2 * strengths[:, None] + level % 2 - 2 + offsets
    if layout["kind"] == "eigenvector":
        scales[0, 0] = -100
    values = read_values(decoder, scales.repeat(2), syntax).view(complex).reshape(scales.shape)
    values *= 2 ** ((2 * (gain - 40) - level) / 4)
    if layout["kind"] == "eigenvector":
        values[0, 0] = 2 ** (offsets[0, 0] / 4)
    vectors = np.einsum("tac,tc->ta", syntax["components.bases"][labels], values)
    vectors *= steering(beam, layout["array"], structure["beam_oversampling"])
    turns = np.outer(np.arange(layout["subcarriers"]), delays) / structure["grid"]
    q, r = np.linalg.qr(np.exp(-2j * np.pi * turns))
    return vectors.T @ (q * r.diagonal() / abs(r.diagonal())).T


def check_taps(folder, facts, vectors):
    model = load_file(folder / "reference.safetensors")
    if facts["version"] == 1:
        facts["structure"] = {"coder": facts["settings"]["structure"]}
        model = {
            n.replace("grammar", "syntax").replace("ladder", "quantizer"): t
            for n, t in model.items()
        }
    structure = facts["structure"]["coder"]
    syntax = {name.partition("syntax.")[2]: tensor for name, tensor in model.items()}
    found = np.array([decode_taps(r, syntax, facts["layout"], structure) for r in vectors["bits"]])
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
