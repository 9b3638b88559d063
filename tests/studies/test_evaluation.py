import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.studies.reporting.savings import savings


@pytest.fixture(scope="module")
def pca(small):
    return cf.train(small("wide")[0], "pca", bits=[64, 128, 256])


def test_metrics_are_those_of_all_test_channels(pca, small):
    test = small("wide")[1]
    mean = pca.decode(pca.encode(test.h, 128)).mean
    metrics = cf.evaluate(pca, test, bits=128).points[0].metrics
    assert metrics["nmse_db"].mean == pytest.approx(cf.nmse_db(test.h, mean), abs=1e-4)
    assert metrics["sgcs"].mean == pytest.approx(cf.sgcs(test.h, mean), abs=1e-6)
    window = pca.truncate(test.h)
    assert metrics["truncation_floor_db"].mean == pytest.approx(
        cf.nmse_db(test.h, window), abs=1e-4
    )
    assert metrics["truncated_nmse_db"].mean == pytest.approx(cf.nmse_db(window, mean), abs=1e-4)


def test_the_wideband_sum_rate_has_a_precoder_for_each_subcarrier(pca, small):
    test = small("wide")[1][:3]
    options = {"users": 3, "snr_db": 10, "bits": 256, "groups": 1}
    point, perfect = cf.evaluate(pca, test, perfect_observation=True, **options).points
    h, mean = (x.permute(2, 0, 1) for x in (test.h, pca.decode(pca.encode(test.h, 256)).mean))
    for found, known in ((point, mean), (perfect, h)):
        expected = cf.sum_rate(h, cf.precoding.wmmse(known, 0.1), 0.1).mean().item()
        assert found.metrics["sum_rate"].mean == pytest.approx(expected, rel=1e-3)
    assert (
        cf.evaluate(pca, test, **options).points[0].metrics["sum_rate"].mean
        < point.metrics["sum_rate"].mean
    )


def test_all_schemes_meet_the_same_noise_and_groups(pca, small):
    second = cf.evaluate(
        [pca, pca], small("wide")[1][:40], users=2, snr_db=5, bits=64, groups=20
    ).points[1]
    assert second.label == "pca #2" and {d.high for d in second.differences.values()} == {0}


def test_training_rows_are_refused_even_after_saving_and_scaling(pca, small, tmp_path):
    np.save(tmp_path / "again.npy", 7 * small("wide")[0].h[:20].numpy())
    again = cf.load_channels(tmp_path / "again.npy", like=pca)
    with pytest.raises(cf.CsifeedError, match="of 20 test channels were used to train pca"):
        cf.evaluate(pca, again)
    assert cf.evaluate(pca, again, allow_trained=True).test_channels == 20
    with pytest.raises(cf.CsifeedError, match=r"array 2x2 .* but the data holds .* array 2x4"):
        cf.evaluate(pca, small("narrow")[1])


def test_outside_estimates_are_marked_and_savings_are_read_off_the_curve(pca, small):
    test = small("wide")[1]
    low, high = (p.metrics["nmse_db"].mean for p in cf.evaluate(pca, test, bits=[64, 128]).points)
    outside = cf.Reconstruction((1 - 10 ** ((low + high) / 40)) * test.h.numpy(), bits=200)
    results = cf.evaluate([outside, pca], test)
    assert "200 (unverified)" in str(results)
    assert savings(results)[0].bits == pytest.approx(64 * 2**0.5, rel=1e-3)


def test_null_subcarriers_count_in_no_metric_or_rate(small):
    h = small("wide")[1].h[:40]
    padded = torch.nn.functional.pad(h, (3, 2))
    found = []
    for test in (cf.Channels(h), cf.Channels(padded)):
        estimates = test.h + 0.1 * test.h.flip(1) + (test.h == 0)
        results = cf.evaluate(cf.Reconstruction(estimates, 1), test, users=2, snr_db=10, groups=20)
        found.append([e.mean for point in results.points for e in point.metrics.values()])
        found[-1] += [cf.sgcs(test.h, estimates), cf.nmse_db(test.h, estimates)]
    assert found[1] == pytest.approx(found[0], rel=1e-4)


def test_a_padded_codebook_is_shown_and_counted_at_its_own_length(small):
    training, test = small("eigen")
    codebook, ours = (cf.train(training, n, bits=[64, 128], steps=2) for n in ("etype2", None))
    results = cf.evaluate([codebook, ours], test)
    own = [sum(codebook.format(bits).widths) for bits in (64, 128)]
    assert [p.bits for p in results.points] == [*own, 64, 128] and own[1] < 128
    assert results.points[3].baseline == 1
    assert {saving.target.bits for saving in savings(results)} <= set(own)


def test_warnings_about_the_data_stand_in_the_results_and_on_the_page(small, tmp_path):
    h = small("wide")[0].h[:200].clone()
    h[5] = 0
    cf.train(cf.Channels(h, array="2x2"), "pca", bits=64).save(tmp_path / "model")
    test = cf.Channels(torch.cat([small("wide")[1].h, h[4:6] * torch.nan]), array="2x2")
    results = cf.evaluate(cf.load_scheme(tmp_path / "model"), test)
    page = results.save(tmp_path).read_text()
    for text in ("left out 2 of 302", "in the training data, left out 1 of 200"):
        assert text in " ".join(results.notes) and text in page


@pytest.mark.parametrize(
    "call",
    [
        lambda s, t: cf.evaluate(s, t.h),
        lambda s, t: cf.evaluate([], t),
        lambda s, t: cf.evaluate({"a": 1}, t),
        lambda s, t: cf.evaluate(s, t, users="many", snr_db=1),
        lambda s, t: cf.evaluate(s, t, users=2, snr_db=1, groups=10**12),
        lambda s, t: cf.evaluate(s, t, snr_db=np.linspace(0, 1, 10**4)),
        lambda s, t: cf.evaluate(s, t).select(lable="pca"),
        lambda s, t: cf.train(t, 3),
        lambda s, t: cf.train(t, minutes="soon"),
        lambda s, t: cf.train(t, validation=t.h),
        lambda s, t: cf.train(t[:0]),
        lambda s, t: cf.train(t, device="mps"),
        lambda s, t: cf.Channels("text"),
        lambda s, t: cf.Channels([[1, 2], [3]]),
        lambda s, t: cf.load_channels(None),
        lambda s, t: cf.load_channels("a.npy", like=3),
        lambda s, t: cf.Array(0, 2),
        lambda s, t: cf.Reconstruction(t.h, bits="few"),
        lambda s, t: cf.ReportFile.of(s, []),
        lambda s, t: cf.ReportFile.of(s, [s.encode(t.h, bits) for bits in (128, 64)]),
        lambda s, t: cf.export(s, "nowhere", bits=64, vectors=10**12),
        lambda s, t: cf.simulate("two-path", array="1000x1000"),
        lambda s, t: cf.simulate("two-path", paths=10**9),
        lambda s, t: cf.sum_rate(t.h[:2], t.h[:3].mT, 1),
        lambda s, t: cf.sum_rate(t.h[:2], t.h[:2].mT, -1),
        lambda s, t: cf.precoding.wmmse(t.h[:2], [1, 2, 3]),
        lambda s, t: cf.precoding.wmmse(t.h[:2], 1, iterations=None),
        lambda s, t: s.observe(None),
        lambda s, t: s.observe(t, snr_db="high"),
        lambda s, t: s.decode(s.encode(t.h, 64)).covariance(0.5),
        lambda s, t: t.split(fractions=0.5),
        lambda s, t: t[[10**6]],
    ],
)
def test_wrong_types_and_sizes_raise_our_error(pca, small, call):
    with pytest.raises(cf.CsifeedError):
        call(pca, small("wide")[1])


def test_a_users_own_precoder_is_scored_and_held_to_the_power_limit(pca, small):
    def sum_rate(precoder):
        results = cf.evaluate(
            pca, small("wide")[1][:20], users=2, snr_db=10, bits=64, precoder=precoder
        )
        return results.points[0].metrics["sum_rate"]

    assert sum_rate(lambda h, noise: cf.precoding.rzf(h, noise).numpy()) == sum_rate("rzf")
    robust = sum_rate(lambda mean, covariance, noise: cf.precoding.rzf(mean, noise))
    assert robust.mean == pytest.approx(sum_rate("rzf").mean)
    for wrong, message in [
        (lambda h, _: h.mH, "the limit is 1"),
        (lambda h, _: h, "gave"),
        (abs, "must take"),
    ]:
        with pytest.raises(cf.CsifeedError, match=message):
            sum_rate(wrong)
