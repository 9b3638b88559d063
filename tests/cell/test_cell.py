import math
from functools import cache

import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.cell import quality, scheduling
from csifeed.precoding.statistical import second_moments
from csifeed.studies.running import cell_study
from csifeed.studies.scoring.throughput import _edge

pytestmark = pytest.mark.xdist_group("cell")  # Sionna's tables load once

GRID = {"array": "1x4x2", "subcarriers": 12}
RANKS = torch.tensor([1, 2])


@cache
def drops():
    return cf.drop_users(6, users=4, periods=8, speed_kmh=1, **GRID)


@cache
def models(name, **settings):
    return [cf.train(drops().links, name, rank=rank, **settings) for rank in (1, 2)]


def means(schemes=None, on=None, **options):
    schemes = schemes or {"etype2": models("etype2", combination=6)}
    options = {"warm_up": 4, "precoder": "rzf"} | options
    results = cf.throughput(schemes, on or drops(), **options)
    return [{name: e.mean for name, e in p.metrics.items()} for p in results.points]


def test_rank_and_quality_have_the_standards_widths_and_tell_the_gain():
    gains = 10 ** (torch.tensor([[1.5, 1.5], [1.0, -2.0]]))[..., None].expand(-1, -1, 13)
    ranks, report = quality.indicators(gains, RANKS)
    assert ranks.tolist() == [2, 1] and report.shape == (2, 1 + 4 + 2 * 13)
    decoded, told = quality.indicated(report, RANKS, 13)
    assert decoded.equal(ranks) and (10 * (told / gains[:, 0]).log10()).abs().max() < 1.5


def test_each_cqi_needs_somewhat_more_than_shannons_bound():
    bound = 10 * np.log10(2 ** np.array(quality.EFFICIENCIES) - 1)
    gaps = quality.thresholds_db().numpy() - bound
    assert (quality.thresholds_db().diff() > 0).all() and (gaps > 0.5).all() and (gaps < 5).all()


def test_expected_sinrs_equal_the_plain_formula():
    torch.manual_seed(0)
    mean, v, root = (torch.randn(s, dtype=torch.complex128) for s in [(3, 4), (4, 3), (3, 4, 4)])
    covariance, owners = root @ root.mH, torch.tensor([0, 0, 1])
    power = (mean @ v).abs() ** 2 + (v.T @ root).abs().square().sum(2)
    others = torch.stack([power[0, 2], power[1, 2], power[2, 0] + power[2, 1]])
    found = scheduling.expected_sinrs(second_moments(mean, covariance), v, owners)
    torch.testing.assert_close(found, power.diagonal() / (others + 1))


@pytest.mark.parametrize(
    ("scheduler", "beams", "weights", "expected"),
    [
        ("multi-user", [0, 1, 2], [1, 1, 1], [1, 1, 1]),
        ("multi-user", [0, 0, 2], [1, 2, 1], [0, 1, 1]),
        ("single-user", [0, 1, 2], [1, 1, 2], [0, 0, 1]),
    ],
)
def test_schedulers_follow_the_weights_and_pair_no_twins(scheduler, beams, weights, expected):
    mean = 10 * torch.eye(4, dtype=torch.complex64)[beams].view(1, 1, 3, 1, 4)
    schedule = scheduling.SCHEDULERS[scheduler]
    sent = schedule(mean, mean.new_zeros(1, 1, 3, 1, 4, 4), torch.tensor([weights]).float())
    assert sent.flatten().tolist() == expected


def test_more_power_raises_each_sinr_until_the_other_cells_limit_it():
    weak, usual, strong = (
        cf.drop_users(1, periods=1, power_dbm=power, **GRID).sinr_db for power in (-100, -90, 90)
    )
    torch.testing.assert_close(usual - weak, torch.full_like(weak, 10), atol=0.01, rtol=0)
    assert -10 < strong.min() < strong.median() < 20


def test_a_flat_channel_delivers_most_of_its_shannon_rate():
    h = torch.ones(4, 40, 1, 8, 52)
    links = cf.Links(h, array="1x4x2", subband=4, period_ms=5, spacing_hz=180e3)
    flat = cf.Drops(links, torch.full((4, 1), 5.0))
    own, perfect = means({"type1": cf.train(links, "type1")}, flat, warm_up=15)
    shannon = 52 * 0.18 * 10 / 15 * math.log2(1 + 8 * 10**0.5)
    assert 0.6 * shannon < min(own["throughput"], perfect["throughput"])
    assert max(own["throughput"], perfect["throughput"]) < 0.9 * shannon


def test_better_reports_and_pairing_raise_the_throughput():
    fine, coarse, perfect = means({"a": models("etype2", combination=6), "b": models("type1")})
    assert coarse["throughput"] < fine["throughput"] < perfect["throughput"]
    assert coarse["uplink_bits"] < models("type1")[1].rates[0] + 12 < fine["uplink_bits"]
    alone = means(scheduler="single-user")[1]
    assert alone["paired_users"] == pytest.approx(1) and perfect["paired_users"] > 1.5
    assert alone["throughput"] < perfect["throughput"]
    assert means(loss=0.95)[0]["throughput"] < 0.8 * fine["throughput"]


def test_a_users_own_scheduler_and_precoder_serve_and_the_best_precoder_is_shown():
    def first_user(mean, covariance, weights):
        sent = torch.zeros(len(mean), *mean.shape[2:4], dtype=torch.bool)
        sent[:, 0] = True
        return sent

    def blind(h, noise_variance):
        return cf.precoding.mrt(h.conj().roll(1, -1))

    assert means(scheduler=first_user)[1]["edge_throughput"] < 0.01
    both, good, bad = (means(precoder=p)[1] for p in ([blind, "rzf"], "rzf", blind))
    assert both == good and bad["throughput"] < 0.7 * good["throughput"]
    with pytest.raises(cf.CsifeedError, match="booleans"):
        means(scheduler=lambda mean, covariance, weights: weights)
    with pytest.raises(cf.CsifeedError, match="leave none"):
        means(warm_up=8)


def test_the_interval_of_the_edge_throughput_covers_the_true_quantile():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(100):
        values = np.array(_edge(rng.uniform(size=(30, 10))))
        covered += abs(values.mean() - 0.05) < 2.05 * values.std(ddof=1) / 30**0.5
    assert 85 <= covered < 100


STUDY = """
cell = { drops = 9, users = 2, periods = 4, warm_up = 2, array = "1x4x2", subcarriers = 12 }
training = { drops = 15, periods = 3 }
schemes = [{ name = "type1" }, { name = "etype2", combination = [1, 6], precoders = "rzf" }]
"""


def test_a_study_of_a_cell_goes_on_where_it_stopped(tmp_path, monkeypatch):
    (path := tmp_path / "cell.toml").write_text(STUDY)
    whole = cf.run_study(path, out := tmp_path / "out")
    assert not whole.failures and len(whole.points) == 4 and whole.test_channels == 18
    assert whole.points[2].differences["throughput"].low is not None
    assert (out / "plots/distribution.pdf").is_file()
    next(out.glob("cache/scores/*.json")).unlink()
    calls, serve = [], cell_study._drops
    monkeypatch.setattr(cell_study, "_drops", lambda *a: calls.append(a) or serve(*a))
    assert cf.run_study(path, out) == whole and len(calls) == 1
    path.write_text(STUDY.replace("users", "usrs"))
    with pytest.raises(cf.CsifeedError, match="usrs"):
        cf.run_study(path, tmp_path / "other")
