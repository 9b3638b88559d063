"""Every scheme holds the quality that it has. Figures are 10 log10(1 - SGCS), or NMSE in dB.

The margins cover another processor's rounding, which sends a short training another way.
"""

import math

import pytest

import csifeed as cf
from csifeed.schemes.registry import BUILT_IN

SOLVED, TRAINED = 0.4, 1.0
FEW = {"bits": 24, "pilots": 6}
SMALL_NETWORK = {"width": 32, "steps": 150}
EXPECTED = [
    ("tap-mixture", "wide", {"bits": 128}, -21.6, SOLVED),
    ("tap-mixture", "wide", {"bits": 512, "light": True}, -40.9, SOLVED),
    ("tap-mixture", "narrow", {"bits": 48}, -20.8, SOLVED),
    ("tap-mixture", "eigen", {"bits": 64}, -13.4, SOLVED),
    ("tap-mixture", "dense", {"bits": 96}, -30.1, SOLVED),
    ("pilot-mixture", "narrow", {**FEW, "steps": 30}, -15.5, SOLVED),
    ("pilot-mixture", "paths", {**FEW, "steps": 60}, -17.3, SOLVED),
    ("pilot-mixture", "wide", {"bits": 128, "pilots": 3}, -15.2, SOLVED),
    ("vqvae-s", "narrow", FEW | SMALL_NETWORK, -11.1, TRAINED),
    ("vqvae-i", "narrow", FEW | SMALL_NETWORK, -10.3, TRAINED),
    ("ae", "narrow", {"pilots": 6} | SMALL_NETWORK, -11.9, TRAINED),
    ("dft", "narrow", FEW | {"steps": 5}, -6.4, SOLVED),
    ("lloyd", "narrow", {"bits": 24}, -13.5, SOLVED),
    ("pca", "wide", {"bits": 128}, -15.5, SOLVED),
    ("scenet", "wide", {"bits": 128, "refine_blocks": 1, "steps": 60}, -14.6, TRAINED),
    ("scenet-dense", "wide", {"bits": 128, "refine_blocks": 1, "steps": 60}, -14.9, TRAINED),
    ("csinet-sm", "wide", {"bits": 128, "refine_blocks": 1, "steps": 10}, -14.6, SOLVED),
    ("csinet-pm", "wide", {"bits": 128, "refine_blocks": 1, "steps": 10}, -14.6, SOLVED),
    ("csinet", "wide", {"bits": 128, "steps": 10}, -14.7, SOLVED),
    ("crnet", "wide", {"bits": 128, "steps": 10}, -14.7, SOLVED),
    ("transformer", "eigen", {"bits": 64, "layers": 1} | SMALL_NETWORK, -9.2, TRAINED),
    ("reference-net", "eigen", {"bits": 64, "blocks": 1} | SMALL_NETWORK, -10.9, TRAINED),
    ("reference-net", "wide", {"bits": 128, "blocks": 1} | SMALL_NETWORK, -13.6, TRAINED),
    ("type1", "eigen", {}, -6.8, SOLVED),
    ("etype2", "eigen", {"combination": 3}, -7.9, SOLVED),
]


def error_db(scheme, test):
    mean = scheme.decode(scheme.encode(scheme.observe(test))).mean
    if scheme.up_to == "nothing":
        return cf.nmse_db(test.h, mean)
    return 10 * math.log10(1 - cf.sgcs(test.h, mean))


def test_every_scheme_is_listed():
    assert {case[0] for case in EXPECTED} == set(BUILT_IN)


@pytest.mark.parametrize(("name", "data", "settings", "expected", "margin"), EXPECTED)
def test_quality(small, name, data, settings, expected, margin):
    training, test = small(data)
    assert error_db(cf.train(training, name, **settings), test) < expected + margin
