import numpy as np
import pytest

import csifeed as cf

A, B = np.random.default_rng(0).normal(size=(2, 5, 4, 4, 2)) @ np.array([1, 1j])


def test_sum_rate_is_eq_1():
    gains = abs(A[0] @ B[0]) ** 2
    expected = sum(
        np.log2(1 + gains[j, j] / (gains[j].sum() - gains[j, j] + 0.3)) for j in range(4)
    )
    assert cf.sum_rate(A, B, 0.3)[0] == pytest.approx(expected)


def test_nmse_is_the_mean_of_ratios():
    truth = A[:2] * np.array([1, 100])[:, None, None]
    assert cf.nmse_db(truth, truth * np.array([0.9, 0.7])[:, None, None]) == pytest.approx(
        10 * np.log10(0.05)
    )


def test_cosines_are_per_subband_and_ignore_its_scale():
    cosines = abs((A.conj() * B).sum(1)) / np.linalg.norm(A, axis=1) / np.linalg.norm(B, axis=1)
    scaled = B * np.array([1, 2j, -3, 1e-3])
    assert cf.sgcs(A, scaled) == pytest.approx((cosines**2).mean())
    assert cf.cosine_similarity(A, scaled) == pytest.approx(cosines.mean())


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(cf.CsifeedError, match="must both be"):
        cf.nmse_db(A, B[..., :1])
