import subprocess
import sys

import pytest
import torch

import csifeed as cf
from csifeed import check_contract
from csifeed.schemes.registry import BUILT_IN

pytestmark = pytest.mark.xdist_group("contract")

# A scheme that is not listed here is checked with its defaults on wideband channels.
CASES = [
    ("vqvae-s", "narrow", {"bits": 12, "pilots": 4}),
    ("vqvae-s", "narrow", {"latent": 4, "levels": 4, "backbone": "paper", "phase": "keep"}),
    ("vqvae-i", "narrow", {"bits": 13, "pilots": 3, "pilot_rows": "spread"}),
    ("ae", "narrow", {"pilots": 4}),
    ("dft", "narrow", {"bits": [3, 40], "pilots": 4}),
    ("dft", "narrow", {"bits": 40, "pilots": 4, "estimator": "ls", "direction_bits": 8}),
    ("lloyd", "narrow", {"bits": 13}),
    ("pilot-mixture", "narrow", {"bits": [6, 30], "pilots": 4}),
    ("pilot-mixture", "narrow", {"bits": 4, "pilots": 1}),
    ("pilot-mixture", "paths", {"bits": [5, 20], "pilots": 6}),
    ("pilot-mixture", "wide", {"bits": 64, "pilots": 2}),
    ("pilot-mixture", "eigen", {"bits": 64, "pilots": 4}),
    ("tap-mixture", "wide", {}),
    ("tap-mixture", "narrow", {"bits": [16, 200]}),
    ("tap-mixture", "eigen", {"bits": [20, 100], "light": True}),
    ("scenet", "wide", {"segment": 3, "refine_blocks": 1, "swapping": True}),
    ("scenet", "wide", {"value_bits": 32, "pilot_spacing": 2, "swapping": True}),
    ("scenet", "eigen", {"recipe": "paper", "refine_blocks": 1}),
    ("csinet", "wide", {"recipe": "paper", "ratio": 8}),
    ("csinet", "eigen", {"bits": 61}),
    ("pca", "wide", {"value_bits": 32}),
    ("pca", "narrow", {"bits": [5, 500]}),
    ("pca", "eigen", {"bits": 60, "value_bits": 3}),
    ("transformer", "eigen", {"bits": 41, "width": 16}),
    ("reference-net", "eigen", {"width": 16, "blocks": 1}),
    ("reference-net", "dense", {"bits": [20, 90], "width": 16, "blocks": 1, "pilot_spacing": 2}),
    ("reference-net", "narrow", {"bits": 12, "width": 16, "blocks": 1}),
    ("scenet", "wide", {"align": True, "mirror": True, "optimizer": "muon", "refine_blocks": 1}),
    ("vqvae-s", "narrow", {"bits": 12, "pilots": 4, "pilot_rows": "learned", "graph": True}),
    ("vqvae-i", "narrow", {"bits": 16, "dimension": 2, "mirror": True, "optimizer": "muon"}),
    ("type1", "eigen", {"mode": 2}),
    ("etype2", "eigen", {}),
    ("tap-mixture", "dense", {"bits": [32, 300]}),
    ("pilot-mixture", "dense", {"bits": 64, "pilots": 1}),
]
CASES += [(name, "wide", {}) for name in BUILT_IN if name not in {case[0] for case in CASES}]
IDS = [f"{name}-{data}-{number}" for number, (name, data, _) in enumerate(CASES)]


@pytest.fixture(scope="module")
def trained(small):
    models = {}

    def get(number):
        name, data, settings = CASES[number]
        if number not in models:
            models[number] = cf.train(small(data)[0], name, steps=8, **settings)
        return models[number], small(data)[1]

    return get


@pytest.mark.parametrize("number", range(len(CASES)), ids=IDS)
def test_contract(trained, number):
    check_contract(*trained(number))


DECODE_FOLDER = """
import pathlib, torch, csifeed as cf
torch.set_num_threads(1)
for path in pathlib.Path().glob("*.model"):
    report = torch.load(path.with_suffix(".report"))
    torch.save(cf.load_scheme(path).decode(report, 15).mean, path.with_suffix(".mean"))
"""


def test_a_fresh_process_decodes_from_the_file(trained, tmp_path):
    means = []
    for number in range(len(CASES)):
        scheme, test = trained(number)
        report = scheme.encode(scheme.observe(test[:12], 15), scheme.rates[-1], 15)
        means.append(scheme.decode(report, 15).mean)
        scheme.save(tmp_path / f"{number}.model")
        torch.save(report, tmp_path / f"{number}.report")
    subprocess.run([sys.executable, "-c", DECODE_FOLDER], cwd=tmp_path, check=True)
    for number, mean in enumerate(means):
        errors = (torch.load(tmp_path / f"{number}.mean") - mean).abs().amax((1, 2))
        assert (errors <= 1e-3 * mean.abs().amax((1, 2))).all(), IDS[number]


@pytest.mark.parametrize("number", [0, 7, 12, 15], ids=lambda number: IDS[number])
@pytest.mark.slow
def test_steps_and_seed_repeat_a_run_exactly(trained, small, number):
    name, data, settings = CASES[number]
    again, other = (cf.train(small(data)[0], name, steps=8, seed=s, **settings) for s in (0, 1))
    assert again.fingerprint == trained(number)[0].fingerprint != other.fingerprint


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("number", range(len(CASES)), ids=IDS)
def test_cuda_trains_and_decodes_as_the_cpu_does(small, number):
    name, data, settings = CASES[number]
    training, test = small(data)
    scheme = cf.train(training, name, steps=8, device="cuda", **settings)
    check_contract(scheme, test)
    report = scheme.encode(scheme.observe(test), scheme.rates[0])
    mean = scheme.decode(report).mean.cpu()
    torch.testing.assert_close(scheme.cpu().decode(report).mean, mean, atol=1e-2, rtol=1e-2)


def test_the_contract_catches_a_scheme_that_leans_on_its_batch(small):
    scheme = cf.train(small("wide")[0], "pca", bits=64)
    decode = scheme._decode
    scheme._decode = lambda report, snr: (decode(report, snr)[0] * len(report), None)
    with pytest.raises(AssertionError, match="decoding alone"):
        check_contract(scheme, small("wide")[1])


def test_the_contract_catches_a_decoder_that_ignores_the_report(small):
    scheme = cf.train(small("wide")[0], "pca", bits=64)
    decode = scheme._decode
    scheme._decode = lambda report, snr: (0 * decode(report, snr)[0], None)
    with pytest.raises(AssertionError, match="depend on the report"):
        check_contract(scheme, small("wide")[1])


def test_wrong_use_names_its_cause(trained):
    scheme, test = trained(7)
    observation = scheme.observe(test)
    for call, message in [
        (lambda: scheme.encode(observation, 7), "serves 6, 30 bits, not 7"),
        (lambda: scheme.encode(observation), "choose one with bits="),
        (lambda: scheme.encode(test.h, 6), r"shape \(\*, 4, 1\)"),
        (lambda: scheme.encode(observation * torch.nan, 6), "NaN"),
        (lambda: scheme.decode(torch.zeros(2, 7, dtype=torch.bool)), "not 7"),
        (lambda: scheme.decode(torch.full((2, 6), 2)), "booleans"),
        (lambda: scheme.for_array("1x4"), "only its own array"),
        (lambda: cf.train(test, "vqvae"), "did you mean 'vqvae-"),
        (lambda: cf.train(test, "vqvae-s", bits=8, latnet=2), "did you mean 'latent'"),
        (lambda: cf.train(test, "ae", latent=8, bits=40), "its sizes are 256"),
        (lambda: cf.train(test, bits=8, pilots=9), "9 pilots exceed"),
    ]:
        with pytest.raises(cf.CsifeedError, match=message):
            call()


def test_observation_noise_has_the_stated_variance(trained):
    scheme, test = trained(7)
    noise = scheme.observe(test.h.numpy(), snr_db=10, seed=1) - scheme.observe(test.h)
    assert noise.abs().square().mean() == pytest.approx(0.1, rel=0.1)
    torch.testing.assert_close(scheme.pilot_matrix.norm(dim=1), torch.ones(4))
    torch.testing.assert_close(scheme.observe(test.h), scheme.pilot_matrix @ test.h)


def test_a_set_that_was_scaled_apart_is_observed_on_the_models_scale(small):
    raw = 1e-6 * small("narrow")[0].h
    training, stronger = cf.Channels(raw, array="2x4"), cf.Channels(3 * raw[:20], array="2x4")
    scheme = cf.train(training, "pca", bits=32)
    torch.testing.assert_close(scheme.observe(stronger), 3 * training.h[:20])
    assert next(scheme.reports(stronger)).equal(scheme.encode(scheme.observe(stronger)))
