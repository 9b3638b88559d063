import math
from itertools import product

import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.schemes.nr.etype2_format import COMBINATIONS, allowed_combinations
from csifeed.schemes.nr.ports import PORT_LAYOUTS
from csifeed.tensors import complex_normal, seeded

# Bits and SGCS of an independent implementation, on the reference draw of `nr-uma`.
INDEPENDENT = [
    (62, 0.787),
    (91, 0.836),
    (111, 0.85),
    (168, 0.883),
    (225, 0.89),
    (279, 0.92),
    (243, 0.896),
    (328, 0.899),
]


def eigenvectors(n1, n2, subbands):
    h = complex_normal((24, 2 * n1 * n2, subbands), seeded(subbands))
    return cf.Channels(h, array=f"{n2}x{n1}x2", kind="eigenvector")


def beam(n1, n2, first, second):
    """v_{l,m} of clause 5.2.2.2.1."""
    across = np.exp(2j * np.pi * first * np.arange(n1) / (4 * n1))
    return np.kron(across, np.exp(2j * np.pi * second * np.arange(n2) / (4 * n2)))


def by_the_standard(report, n1, n2, n3, combination):
    """Clause 5.2.2.2.5 step by step, for one report."""
    text = iter(report.int().tolist())

    def take(count):
        return int("0" + "".join(str(next(text)) for _ in range(math.ceil(math.log2(count)))), 2)

    def members(index, size, count):
        for remaining in range(count, 0, -1):
            x = max(x for x in range(size) if math.comb(x, remaining) <= index)
            index -= math.comb(x, remaining)
            yield size - 1 - x

    size, p, _, beta = COMBINATIONS[combination]
    p, beta = p / 8, beta / 8
    m = math.ceil(p * n3 / (1 + (n3 > 19)))
    k0, span = math.ceil(beta * 2 * size * m), 2 * m if n3 > 19 else n3
    q1, q2 = take(4), take(4 if n2 > 1 else 1)
    chosen = members(take(math.comb(n1 * n2, size)), n1 * n2, size)
    beams = [beam(n1, n2, 4 * (n % n1) + q1, 4 * (n // n1) + q2) for n in chosen]
    i18, k1, i15 = take(k0), take(16), take(2 * m if n3 > 19 else 1)
    delays = [0, *members(take(math.comb(span - 1, m - 1)), span, m - 1)]
    if n3 > 19:
        delays = [n if n <= (i15 and i15 - 2 * m) + 2 * m - 1 else n + n3 - 2 * m for n in delays]
    k2, c = [take(8) for _ in range(k0 - 1)], [take(16) for _ in range(k0 - 1)]
    nonzero = [(f, i) for f in range(m) for i in range(2 * size) if take(2)]
    assert len(nonzero) <= k0 and next(text, None) is None and k1 > 0
    strongest = nonzero[i18]
    assert strongest[0] == 0
    k2.insert(i18, 7)
    c.insert(i18, 0)
    w = np.zeros((2, n1 * n2, n3), complex)
    for (f, i), amplitude, phase in zip(nonzero, k2, c, strict=False):
        reference = 1 if i // size == strongest[1] // size else 2 ** ((k1 - 15) / 4)
        value = reference * 2 ** ((amplitude - 7) / 2) * np.exp(2j * np.pi * phase / 16)
        w[i // size] += value * np.outer(
            beams[i % size], np.exp(2j * np.pi * np.arange(n3) * delays[f] / n3)
        )
    return w.reshape(-1, n3)


@pytest.mark.parametrize(
    ("ports", "n3"), list(zip(PORT_LAYOUTS * 2, [1, 3, 8, 13, 19, 20, 26, 37] * 4, strict=False))
)
def test_etype2_bits_mean_what_the_standard_says(ports, n3):
    channels = eigenvectors(*ports, n3)
    for combination in allowed_combinations(channels.array, n3, 1 + (n3 > 19), 1):
        scheme = cf.train(channels, "etype2", combination=combination)
        reports = scheme.encode(channels.h[:4])
        expected = np.stack([by_the_standard(r, *ports, n3, combination) for r in reports]).conj()
        defined = np.linalg.norm(expected, axis=1, keepdims=True) > 1e-6
        expected *= math.sqrt(2 * math.prod(ports)) / np.linalg.norm(
            expected, axis=1, keepdims=True
        ).clip(1e-9)
        np.testing.assert_allclose(
            scheme.decode(reports).mean.numpy() * defined, expected * defined, atol=1e-3
        )


@pytest.mark.parametrize("delay", [1, 5, 22, 25])
def test_etype2_finds_two_paths_through_the_window(delay):
    ramp = np.exp(2j * np.pi * np.arange(26) * delay / 26)
    w = np.vstack([np.outer(beam(4, 2, 5, 2), ramp**0), 0.5j * np.outer(beam(4, 2, 9, 6), ramp)])
    channels = cf.Channels(np.stack([w.conj()] * 4), array="2x4x2", kind="eigenvector")
    scheme = cf.train(channels, "etype2", combination=1)
    assert cf.sgcs(channels.h, scheme.decode(scheme.encode(channels.h)).mean) > 0.999


@pytest.mark.parametrize("ports", PORT_LAYOUTS)
def test_type1_is_the_best_of_its_codebook(ports):
    channels = eigenvectors(*ports, 3)
    vectors = [beam(*ports, a, b) for a, b in product(range(4 * ports[0]), range(4 * ports[1]))]
    words = np.array([[np.r_[v, 1j**n * v] for n in range(4)] for v in vectors])
    gains = abs(np.einsum("bna,saf->sbnf", words, channels.h.numpy())) ** 2 / words.shape[2] ** 2
    first, second = (cf.train(channels, "type1", mode=mode) for mode in (1, 2))
    found = [cf.sgcs(channels.h, s.decode(s.encode(channels.h)).mean) for s in (first, second)]
    assert found[1] >= found[0] == pytest.approx(gains.max(2).mean(2).max(1).mean(), abs=1e-5)


def test_the_bit_counts_and_a_budgets_best_fit():
    channels = eigenvectors(8, 2, 13)
    assert cf.train(channels, "type1").rates == (34,)
    assert cf.train(channels, "etype2").rates == tuple(sorted(bits for bits, _ in INDEPENDENT))
    padded = cf.train(channels, "etype2", bits=100)
    assert padded.structure.combination == (2,) and not padded.encode(channels.h)[:, 91:].any()


def test_sgcs_reaches_an_independent_implementations(shared):
    test = cf.load_channels(shared / "reference/nr-uma.npy", like="nr-uma")
    cases = [("type1", {}, 0.706)]
    cases += [("etype2", {"combination": n}, sgcs) for n, (_, sgcs) in enumerate(INDEPENDENT, 1)]
    for name, settings, expected in cases:
        scheme = cf.train(eigenvectors(8, 2, 13), name, **settings)
        assert cf.sgcs(test.h, scheme.decode(scheme.encode(test.h)).mean) > expected - 0.005


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((2, 8, 13), {}, "no port layout 8x2x2; it allows 1x2x2, 2x2x2"),
        ((2, 1, 13), {"combination": 3}, "it allows 1, 2$"),
        ((4, 2, 13), {"combination": 7}, "it allows 1, 2, 3, 4, 5, 6$"),
        ((8, 2, 26), {"combination": 8}, "R = 2"),
        ((8, 2, 38), {}, "up to 37"),
        ((8, 2, 13), {"bits": 40}, "sizes are 62, 91, 111"),
    ],
)
def test_what_the_standard_forbids_lists_what_it_allows(shape, settings, message):
    with pytest.raises(cf.CsifeedError, match=message):
        cf.train(eigenvectors(*shape), "etype2", **settings)


def test_codebooks_learn_nothing_and_may_be_scored_anywhere():
    channels = eigenvectors(4, 1, 3)
    scheme = cf.train(channels[:1], "type1")
    assert (
        torch.numel(scheme.trained_on) == 0 and cf.evaluate(scheme, channels).points[0].bits == 10
    )
