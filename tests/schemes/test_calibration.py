import pytest
import torch

import csifeed as cf


@pytest.mark.parametrize("snr_db", [None, 5])
def test_a_given_covariance_has_the_size_of_the_real_error(small, tmp_path, snr_db):
    training, test = small("wide")
    plain = cf.train(training[:900], "pca", bits=[32, 128])
    cf.with_covariance(plain, training[900:]).save(tmp_path / "model")
    scheme = cf.load_scheme(tmp_path / "model")
    assert scheme.fingerprint == plain.fingerprint
    for bits in scheme.rates:
        reports = plain.encode(plain.observe(test, snr_db), bits, snr_db)
        belief = scheme.decode(reports, snr_db)
        stated = torch.diagonal(belief.covariance(3), dim1=1, dim2=2).real.mean()
        assert 0.75 < stated / (test.h - belief.mean).abs().square().mean() < 1.3


def test_a_codebook_gains_from_its_covariance_and_the_best_precoder_is_found(small):
    training, test = small("eigen")
    plain = cf.train(training, "etype2", combination=1)

    def rate(scheme, precoder):
        results = cf.evaluate(scheme, test, users=6, snr_db=20, groups=40, precoder=precoder)
        return results.points[0].metrics["sum_rate"].mean

    robust = cf.with_covariance(plain, training)
    rates = [rate(robust, name) for name in ("statistical_wmmse", "robust_rzf", "wmmse")]
    assert rate(robust, "best") == max(rates) > 1.05 * rate(plain, "wmmse")
