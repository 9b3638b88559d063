import math
from itertools import product

import numpy as np
import pytest

import csifeed as cf
from csifeed.schemes.nr.ports import LARGE_PORT_LAYOUTS, PORT_LAYOUTS
from csifeed.tensors import complex_normal, seeded

# Bits, and each layer's SGCS, of an independent implementation on the reference links.
INDEPENDENT = {
    (1, 1): (62, [0.797]),
    (1, 3): (111, [0.857]),
    (1, 6): (279, [0.923]),
    (2, 1): (113, [0.787, 0.673]),
    (2, 3): (207, [0.850, 0.754]),
    (2, 6): (539, [0.919, 0.863]),
    (4, 1): (111, [0.660, 0.547, 0.398, 0.302]),
    (4, 3): (207, [0.721, 0.630, 0.514, 0.430]),
    (4, 6): (567, [0.823, 0.767, 0.675, 0.594]),
}
# TS 38.214 Table 5.2.2.2.5-1: L, p at ranks 1 and 2, p at ranks 3 and 4, and beta.
PARAMETERS = {2: (2, 1 / 4, 1 / 8, 1 / 2), 5: (4, 1 / 4, 1 / 4, 3 / 4), 6: (4, 1 / 2, 1 / 4, 1 / 2)}


def white(n1, n2, subbands):
    return cf.Links(complex_normal((3, 4, 2 * n1 * n2, subbands), seeded(0)), array=f"{n2}x{n1}x2")


def beam(n1, n2, first, second):
    across = np.exp(2j * np.pi * first * np.arange(n1) / (4 * n1))
    return np.kron(across, np.exp(2j * np.pi * second * np.arange(n2) / (4 * n2)))


def taker(report):
    text = iter(report.int().tolist())
    return lambda count: int(
        "0" + "".join(str(next(text)) for _ in range(math.ceil(math.log2(count)))), 2
    )


def members(index, size, count):
    for remaining in range(count, 0, -1):
        x = max(x for x in range(size) if math.comb(x, remaining) <= index)
        index -= math.comb(x, remaining)
        yield size - 1 - x


def etype2_by_the_standard(report, n1, n2, n3, combination, rank):
    """Clause 5.2.2.2.5 step by step, at ranks 2 to 4."""
    take, (size, low, high, beta), r = taker(report), PARAMETERS[combination], 1 + (n3 > 19)
    m, layers = math.ceil((low if rank < 3 else high) * n3 / r), range(rank)
    k0, span = math.ceil(beta * 2 * size * math.ceil(low * n3 / r)), 2 * m if n3 > 19 else n3
    q1, q2 = take(4), take(4 if n2 > 1 else 1)
    chosen = members(take(math.comb(n1 * n2, size)), n1 * n2, size)
    beams = [beam(n1, n2, 4 * (n % n1) + q1, 4 * (n // n1) + q2) for n in chosen]
    strongest, k1 = [take(2 * size) for _ in layers], [take(16) for _ in layers]
    i15 = take(2 * m if n3 > 19 else 1)
    delays = [[0, *members(take(math.comb(span - 1, m - 1)), span, m - 1)] for _ in layers]
    k2, c = (iter([take(levels) for _ in range(2 * k0 - rank)]) for levels in (8, 16))
    w = np.zeros((rank, 2, n1 * n2, n3), complex)
    for layer in layers:
        nonzero = [(f, i) for f in range(m) for i in range(2 * size) if take(2)]
        assert len(nonzero) <= k0 and (0, strongest[layer]) in nonzero
        for f, i in nonzero:
            amplitude, phase = (7, 0) if (f, i) == (0, strongest[layer]) else (next(k2), next(c))
            weaker = i // size != strongest[layer] // size
            value = 2 ** (weaker * (k1[layer] - 15) / 4 + (amplitude - 7) / 2) * np.exp(
                2j * np.pi * phase / 16
            )
            delay = delays[layer][f]
            if n3 > 19 and delay > (i15 and i15 - 2 * m) + 2 * m - 1:
                delay += n3 - 2 * m
            w[layer, i // size] += value * np.outer(
                beams[i % size], np.exp(2j * np.pi * np.arange(n3) * delay / n3)
            )
    return w.reshape(rank, -1, n3)


@pytest.mark.parametrize(
    ("ports", "n3"),
    list(zip(((4, 1), (8, 2), *LARGE_PORT_LAYOUTS), [5, 13, 19, 26, 37, 8, 13, 20], strict=True)),
)
def test_etype2_bits_mean_what_the_standard_says(ports, n3):
    links = white(*ports, n3)
    for rank, combination in ((2, 6), (3, 2), (4, 5), (4, 6)):
        feedback = cf.train(links[:1], "etype2", rank=rank, combination=combination)
        reports = feedback.encode(links.h)
        expected = [etype2_by_the_standard(r, *ports, n3, combination, rank) for r in reports[:, 0]]
        expected = np.concat(expected).conj()
        expected *= np.linalg.norm(expected, axis=1, keepdims=True) > 1e-5
        assert cf.sgcs(expected, feedback.decode(reports).mean.flatten(0, 2)) > 0.9999


def type1_words(n1, n2, rank):
    """Tables 5.2.2.2.1-3 to -8 in mode 1, as `{(i11, i12, i13): [W for each i2]}`."""
    halves = rank > 2 and 2 * n1 * n2 >= 16
    if halves:
        shifts = [None] * 4
    elif rank == 2:
        planar = [(0, 0), (4, 0), (0, 4), (4, 4) if n1 == n2 else (8, 0)]
        shifts = planar if n2 > 1 else [(0, 0), (4, 0), (8, 0), (12, 0)][: 2 if n1 == 2 else 4]
    else:
        planar = [(4, 0), (0, 4), (4, 4), (8, 0)][: n1 + 1]
        shifts = planar if n2 > 1 else [(4, 0), (8, 0), (12, 0), (16, 0)][: n1 - 1]
    words = {}
    for i11, i12, i13 in product(
        range(4 * n1 // (1 + halves)), range(4 * n2 if n2 > 1 else 1), range(len(shifts))
    ):
        words[i11, i12, i13] = []
        for phi in (1, 1j):
            if halves:
                v, theta = beam(n1 // 2, n2, i11, i12), np.exp(1j * np.pi * i13 / 4)
                signs = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
                w = np.kron(signs * np.array([[1], [theta], [phi], [phi * theta]]), v[:, None])
            else:
                v, u = (
                    beam(n1, n2, i11, i12),
                    beam(n1, n2, i11 + shifts[i13][0], i12 + shifts[i13][1]),
                )
                columns = [(v, 1), (u, -1)] if rank == 2 else [(v, 1), (u, 1), (v, -1), (u, -1)]
                w = np.stack([np.r_[x, sign * phi * x] for x, sign in columns], 1)
            words[i11, i12, i13].append(w[:, :rank] / math.sqrt(2 * n1 * n2))
    return words


@pytest.mark.parametrize("ports", PORT_LAYOUTS)
@pytest.mark.parametrize("rank", [2, 3, 4])
def test_type1_is_the_standards_best_word(ports, rank):
    links, words = white(*ports, 3), type1_words(*ports, rank)
    feedback = cf.train(links[:1], "type1", rank=rank)
    reports = feedback.encode(links.h)
    means, truths = feedback.decode(reports).mean[:, 0], links.layers(rank).h.view(3, rank, -1, 3)
    counts = [1 + max(key[n] for key in words) for n in range(3)]
    for report, mean, truth in zip(reports[:, 0], means, truths.numpy(), strict=True):
        take = taker(report)
        own = words[tuple(map(take, counts))]
        w = np.stack([own[take(2)] for _ in range(3)])
        assert cf.sgcs(w.transpose(2, 1, 0).conj(), mean) > 0.9999
        held = (abs(np.einsum("laf,gcak->gcflk", truth, np.array([*words.values()]))) ** 2).sum(
            (3, 4)
        )
        reached = (abs(np.einsum("laf,fak->flk", truth, w)) ** 2).sum()
        assert reached > 0.985 * held.max(1).sum(1).max()


def test_lengths_and_quality_reach_an_independent_implementations(shared):
    links = cf.Links(np.load(shared / "reference/nr-uma-links.npy"), array="2x8x2", subband=4)
    for (rank, combination), (bits, layers) in INDEPENDENT.items():
        feedback = cf.train(links[:2], "etype2", rank=rank, combination=combination)
        assert feedback.rates == (bits,)
        assert cf.evaluate(feedback, links).points[0].metrics["sgcs"].mean >= np.mean(layers)
    for rank, bits, subspace in ((2, 23, 0.738), (4, 22, 0.601)):
        (point,) = cf.evaluate(cf.train(links[:2], "type1", rank=rank), links).points
        assert point.bits == bits
        assert point.metrics["subspace_sgcs"].mean == pytest.approx(subspace, abs=0.006)
