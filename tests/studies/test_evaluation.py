import numpy as np
import pytest

import csifeed as cf
from csifeed.studies.savings import savings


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
