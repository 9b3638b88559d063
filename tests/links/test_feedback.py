import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.channels.eigenvectors import layers_of
from csifeed.coding.entropy import Reader
from csifeed.links.estimation import denoised
from csifeed.links.prediction import predicted
from csifeed.tensors import complex_normal, energy, phasor, seeded, trace, unit

pytestmark = pytest.mark.xdist_group("links")

REMEMBERING = {"rank": 2, "bits": (40, 100), "memory": True}
CASES = {
    "ours": {"rank": 2, "bits": (40, 100)},
    "ours at every length": {"rank": 4, "light": True},
    "memory": REMEMBERING,
    "channel": {"target": "channel", "bits": 200, "memory": True, "light": True},
    "etype2": {"name": "etype2", "rank": 3, "horizon": 2},
    "type1": {"name": "type1", "rank": 4},
    "tap-mixture": {"name": "tap-mixture", "rank": 2, "bits": 101},
    "pca": {"name": "pca", "target": "channel", "bits": 400},
    "pilots": {"rank": 2, "bits": 100, "pilots": 4},
    "scenet": {"name": "scenet", "rank": 2, "refine_blocks": 1},
    "transformer": {"name": "transformer", "rank": 2, "bits": 64, "width": 16},
}


def metric(feedback, links, name="sgcs", **options):
    return cf.evaluate(feedback, links, **options).points[0].metrics[name].mean


@pytest.mark.parametrize("case", CASES)
def test_contract(case, trained, moving):
    cf.check_contract(trained(**CASES[case]), moving())


def test_coding_together_beats_coding_apart_and_the_codebook(trained, moving):
    together = metric(trained(**CASES["ours"]), moving(), bits=100)
    assert together > metric(trained(**CASES["tap-mixture"]), moving()) + 0.005
    assert together > metric(trained("etype2", rank=2, bits=100), moving()) + 0.03


def test_each_report_splits_its_bits_anew_and_fills_them(trained, moving):
    feedback = trained(**CASES["ours"])
    joint, reports = feedback.coder.joint, feedback.encode(moving().h[:, :1], 100)[:, 0]
    readers = [Reader(report) for report in reports.numpy()]
    beams = joint.beam.table.lengths[
        0, [reader.get(joint.beam.table.models[0]) for reader in readers]
    ]
    first, second = (c.syntax.lengths(c.syntax.get(readers, 50), 50) for c in joint.coders)
    total = beams + first + second
    assert first.std() > 4 and total.max() <= 100 and total.mean() > 95


@pytest.mark.parametrize(
    ("settings", "speed", "snr_db", "loss"),
    [
        (CASES["ours"], 3, None, 0),
        (CASES["ours"], 3, -5, 0),
        (REMEMBERING, 3, None, 0.3),
        ({"name": "etype2", "rank": 2, "combination": 3}, 3, None, 0),
        (
            {"name": "etype2", "rank": 2, "combination": 3, "horizon": 1, "predictor": "hold"},
            30,
            10,
            0,
        ),
        ({"rank": 2, "bits": 100, "horizon": 1}, 30, 10, 0),
    ],
)
def test_the_stated_error_is_the_real_one(settings, speed, snr_db, loss, trained, moving):
    feedback, links = trained(speed_kmh=speed, **settings), moving(speed)
    received, horizon = torch.rand(60, 8, generator=seeded(0)) >= loss, feedback.link.horizon
    reports = feedback.encode(feedback.observe(links, snr_db), feedback.rates[-1], snr_db, received)
    belief = feedback.decode(reports, snr_db, received)
    truth, mean = layers_of(links.h[:, 5 + horizon :], 4, 2)[0], belief.mean[:, 5 : 8 - horizon]
    real = 1 - (truth.conj() * unit(mean, 3)).sum(3).abs().square().mean((0, 1, 3))
    stated = (
        sum(trace(belief.covariance(f))[:, 5 : 8 - horizon].mean((0, 1)) for f in range(6)) / 48
    )
    assert (10 * (stated / real).log10()).abs().max() < 1.5


def test_memory_gains_when_slow_and_costs_nothing_when_fast(trained, moving):
    alone, remembering = trained(**CASES["ours"]), trained(**REMEMBERING)
    gains = [
        metric(remembering, moving(v), bits=40) - metric(alone, moving(v), bits=40)
        for v in (3, 120)
    ]
    assert gains[0] > 0.06 and gains[1] > -0.005
    lossy = metric(remembering, moving(), bits=40, loss=0.1)
    assert 0 < metric(remembering, moving(), bits=40) - lossy < 0.03


def test_memory_lowers_the_channels_error(trained, moving):
    feedback, h = trained(**CASES["channel"]), moving().h
    mean = feedback.decode(feedback.encode(h)).mean
    first, last = (
        cf.nmse_db(h[:, slot].flatten(0, 1), mean[:, slot].flatten(0, 1)) for slot in (0, -1)
    )
    assert last < first - 2


@pytest.mark.slow
def test_ends_that_round_differently_stay_together_for_1000_slots(trained):
    feedback = trained(rank=1, bits=32, memory=True, light=True)
    links = cf.simulate_links("nr-uma", 2, 5, slots=1000, array="1x4x2", subcarriers=22)
    terminal = station = None
    sizes, means = set(), []
    for slot, y in enumerate(links.h.unbind(1)):
        report, terminal = feedback.encode_step(y, terminal)
        belief, station = feedback.decode_step(report, station)
        rows = station["after.rows"]
        assert (rows - terminal["sent.rows"]).abs().max() < 1e-2
        assert station["after.beams"].equal(terminal["sent.beams"])
        rows += 1e-6 * complex_normal(rows.shape, seeded(slot))
        sizes.add(sum(x.numel() for x in (*terminal.values(), *station.values())))
        means.append(belief.mean[:, 0])
    truth, means = layers_of(links.h, 4, 1)[0][:, :, 0], torch.stack(means, 1)
    early, late = (
        cf.sgcs(truth[:, part].flatten(0, 1), means[:, part].flatten(0, 1))
        for part in (slice(10, 300), slice(700, None))
    )
    assert len(sizes) == 1 and late > early - 0.03


def test_a_link_without_any_report_is_all_doubt_and_a_loss_keeps_the_past(trained, moving):
    feedback = trained("etype2", rank=1, combination=1)
    received = torch.tensor([[False, True, False, False]])
    belief = feedback.decode(feedback.encode(moving().h[:1, :4]), received=received)
    errors = trace(belief.covariance())[0, :, 0]
    assert not belief.mean[0, 0].any() and errors[0] == pytest.approx(8)
    assert (
        errors[1] < errors[2] < errors[3] < 8
        and cf.sgcs(belief.mean[0, 1], belief.mean[0, 3]) > 0.9999
    )


@pytest.mark.parametrize("horizon", [1, 3])
def test_the_predictor_continues_a_few_doppler_shifts(horizon):
    shifts = 2 * torch.rand(4, 3, 1, 1, 1, 1, generator=seeded(0)) - 1
    rays = complex_normal((4, 3, 1, 2, 4, 5), seeded(1))
    h = (rays * phasor(2 * shifts * torch.arange(10 + horizon).view(-1, 1, 1, 1))).sum(1)
    assert energy(predicted(h[:, :10], horizon) - h[:, -1], (0, 1, 2, 3)) < 1e-3 * energy(
        h[:, -1], (0, 1, 2, 3)
    )


def test_prediction_serves_the_codebook_too(trained, moving):
    settings = {"speed_kmh": 15, "rank": 1, "combination": 3, "horizon": 1}
    held, ahead = (
        trained("etype2", predictor=name, **settings) for name in ("hold", "autoregressive")
    )
    assert metric(ahead, moving(15), snr_db=10) > metric(held, moving(15), snr_db=10) + 0.05


def test_noise_lies_on_the_channel_and_the_estimator_removes_much_of_it(trained, moving):
    h = moving().h[:, :1]
    y = trained("type1", rank=1).observe(h, snr_db=0, seed=1)
    assert (y - h).abs().square().mean() == pytest.approx(1, abs=0.03)
    estimate = denoised(y[:, 0], 1.0, list(range(22)))
    assert cf.nmse_db(h[:, 0].flatten(1, 2), estimate.flatten(1, 2)) < -5


def test_the_two_ends_step_apart(trained, moving, tmp_path):
    feedback, h = trained(**REMEMBERING), moving().h[:5, :3]
    for part in (cf.Terminal, cf.Station):
        part(feedback).save(tmp_path / part.end)
    terminal, station = (part.load(tmp_path / part.end) for part in (cf.Terminal, cf.Station))
    here = there = None
    for y in h.unbind(1):
        report, here = terminal.step(y, here, bits=40)
        belief, there = station.step(report, there)
    torch.testing.assert_close(belief.mean, feedback.decode(feedback.encode(h, 40)).mean[:, -1])
    with pytest.raises(cf.CsifeedError, match="not one that this terminal gave"):
        terminal.step(h[:, 0], there, bits=40)


def test_a_users_own_scheme_codes_each_layer(moving):
    halves = torch.nn.Linear(2 * 8 * 6, 10), torch.nn.Linear(10, 2 * 8 * 6)
    encoder = torch.nn.Sequential(torch.nn.Flatten(), halves[0])
    decoder = torch.nn.Sequential(halves[1], torch.nn.Unflatten(1, (2, 8, 6)))
    own = cf.autoencoder(encoder, decoder, name="own-layers")
    cf.check_contract(cf.train(moving()[:40], own, rank=2, bits=40, steps=3), moving()[40:])


def test_nulls_and_any_array_are_served():
    links = cf.simulate_links(
        "office", 120, slots=2, terminal_array="1x2", array="1x3", subcarriers=16, nulls=4
    )
    links = cf.Links(links.h, subband=1)
    for settings in ({"rank": 2}, {"target": "channel", "memory": True}):
        feedback = cf.train(links[:100], bits=120, steps=2, light=True, **settings)
        cf.check_contract(feedback, links[100:])
        assert not feedback.decode(feedback.encode(links.h)).mean[..., links.layout.nulls].any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": 5}, "ranks 1 to 4, not 5"),
        ({"rank": 4, "bits": 30}, "at least 4"),
        ({"scheme": "etype2", "memory": True}, "no memory"),
        ({"scheme": "etype2", "target": "channel"}, "no channel"),
        ({"scheme": "etype2", "rank": 3, "combination": 7}, "rank 3"),
        ({"horizon": 8}, "9 slots or more"),
        ({"ranks": 2}, "unknown key"),
    ],
)
def test_bad_settings_are_refused(settings, message, moving):
    with pytest.raises(cf.CsifeedError, match=message):
        cf.train(moving(), **settings)


def test_wrong_data_is_refused(trained, moving, small):
    feedback, (channels, _) = trained(**CASES["ours"]), small("eigen")
    calls = {
        "is for links": lambda: cf.train(channels, rank=2),
        "the model is for links": lambda: cf.evaluate(feedback, channels),
        "is for channels": lambda: cf.evaluate(cf.train(channels, "type1"), moving()),
        "mean power -120 dB": lambda: feedback.observe(1e-6 * moving().h, snr_db=10),
        "NaN": lambda: feedback.encode(moving().h * np.nan, 40),
        "received must be": lambda: feedback.encode(moving().h, 40, received=np.ones(60, bool)),
        "used to train": lambda: cf.evaluate(
            feedback, cf.simulate_links("nr-uma", 400, 1, array="1x4x2", subcarriers=22)
        ),
    }
    for message, call in calls.items():
        with pytest.raises(cf.CsifeedError, match=message):
            call()
