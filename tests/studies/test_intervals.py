import numpy as np
import pytest
import scipy.stats
import torch

import csifeed as cf
from csifeed.studies.intervals import Statistic
from csifeed.studies.scoring.sampling import deal_blocks, draw_groups
from csifeed.studies.scoring.score import Condition, score
from csifeed.tensors import complex_normal, seeded


def test_sum_rate_intervals_cover_the_truth_where_intervals_over_groups_do_not():
    def draw(count, seed):
        gains = (0.7 * torch.randn(count, 1, generator=seeded(seed, 1))).exp()
        return gains * complex_normal((count, 4), seeded(seed))

    def rates(h):
        return cf.sum_rate(h, cf.precoding.rzf(h, 0.1), 0.1)

    truth = rates(draw(400_000, -1).view(-1, 4, 4)).mean().item()
    condition, covered, naive = Condition(users=4, snr_db=10, precoder="rzf"), [], []
    for seed in range(300):
        test = cf.Channels(draw(200, seed), scale=1.0)
        found = score(None, test, condition, torch.device("cpu"))
        interval = Statistic.of(
            np.array([found.block_means["sum_rate"]]), np.array(found.block_sizes["sum_rate"])
        ).estimate()
        covered.append(interval.low < truth < interval.high)
        groups = rates(test.h[torch.cat(draw_groups(deal_blocks(200, 4), 4, 500, 0)), :, 0])
        naive.append(abs(groups.mean() - truth) < 1.96 * groups.std() / len(groups) ** 0.5)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.035)
    assert np.mean(naive) < 0.7


def test_equal_blocks_give_students_interval_and_pairing_cancels_what_is_shared():
    first = np.random.default_rng(0).normal(size=(1, 12))
    expected = scipy.stats.ttest_1samp(first[0], 0).confidence_interval()
    a, b = (Statistic.of(values, np.full(12, 5)) for values in (first, first - 2))
    assert (a.estimate().low, a.estimate().high) == pytest.approx(tuple(expected))
    assert ((a - b).estimate().low, (a - b).estimate().high) == pytest.approx((2, 2))


def test_the_interval_of_a_paired_ratio_covers_the_truth_and_is_narrow():
    random, estimates = np.random.default_rng(0), []
    for _ in range(1000):
        whole = random.normal(20, 3, (1, 15))
        parts = 0.8 * whole + random.normal(0, 0.2, (1, 15)), whole
        estimates.append(
            Statistic.percent_of(*(Statistic.of(p, np.ones(15)) for p in parts)).estimate()
        )
    assert np.mean([e.low < 80 < e.high for e in estimates]) == pytest.approx(0.95, abs=0.02)
    assert max(e.high - e.low for e in estimates) < 2  # unpaired, it would be about 19


def test_the_spread_between_seeds_widens_the_interval():
    by_seed = np.array([[1.0], [2.0], [4.0]])
    found = Statistic.of(by_seed.repeat(10, 1), np.ones(10)).estimate()
    assert found.high == pytest.approx(
        scipy.stats.ttest_1samp(by_seed[:, 0], 0).confidence_interval().high
    )


@pytest.mark.parametrize(("samples", "users"), [(8, 8), (205, 8), (5003, 7), (3, 1)])
def test_groups_stay_in_their_block_and_use_every_channel(samples, users):
    blocks = deal_blocks(samples, users)
    drawn = draw_groups(blocks, users, 100, seed=0)
    assert (
        sorted(torch.cat(blocks).tolist()) == list(range(samples)) and sum(map(len, drawn)) >= 100
    )
    for rows, groups in zip(blocks, drawn, strict=True):
        assert set(groups.flatten().tolist()) == set(rows.tolist())
        assert all(len(set(group)) == users for group in groups.tolist())


def test_intervals_are_over_tracks_and_no_track_is_served_beside_itself():
    labels, random = torch.arange(600) // 30, np.random.default_rng(0)
    test, held = cf.Channels(complex_normal((600, 2, 2), seeded(0)), groups=labels), 0
    for _ in range(200):
        error = torch.tensor(random.uniform(0.05, 0.15, 20))[labels, None, None].sqrt()
        point = cf.evaluate(cf.Reconstruction(test.h * (1 + error), bits=1), test).points[0]
        held += point.metrics["nmse_db"].low <= -10 <= point.metrics["nmse_db"].high
    assert held / 200 == pytest.approx(0.95, abs=0.04)
    blocks = deal_blocks(600, 4, labels)
    assert sum(len(labels[rows].unique()) for rows in blocks) == 20
    served = labels[torch.cat(draw_groups(blocks, 4, 100, 0, labels))]
    assert all(len(group.unique()) == 4 for group in served)
    alone = cf.evaluate(cf.Reconstruction(test.h[:30], bits=1), test[:30], users=2, snr_db=0)
    assert alone.points[0].metrics["sum_rate"].low is None
