import numpy as np
import pytest
import scipy.optimize
import torch
from hypothesis import given
from hypothesis import strategies as st

import csifeed as cf
from benchmarks import textbook
from csifeed.precoding import weighted_mmse
from csifeed.precoding.selection import selected_powers
from csifeed.tensors import complex_normal, seeded, unit

P = cf.precoding
PRECODERS = {
    **{f.__name__: lambda h, c, n, f=f: f(h, n) for f in (P.mrt, P.zf, P.rzf, P.wmmse)},
    "statistical": P.statistical_wmmse,
    "stochastic": lambda h, c, n: P.stochastic_wmmse(h, c, n, iterations=30),
}


def beliefs(groups, users, antennas, seed=0):
    generator = seeded(seed)
    roots = 0.4 * complex_normal((groups, users, antennas, 2), generator)
    mean = complex_normal((groups, users, antennas), generator)
    h = mean + (roots @ complex_normal((groups, users, 2, 1), generator))[..., 0]
    return h, mean, roots @ roots.mH


@pytest.mark.parametrize(("name", "published"), [("wmmse", 9.87), ("rzf", 8.29), ("zf", 5.20)])
def test_rayleigh_4x4_at_10_db(name, published):
    h = complex_normal((20_000, 4, 4), seeded(0))
    assert cf.sum_rate(h, getattr(P, name)(h, 0.1), 0.1).mean() == pytest.approx(
        published, abs=0.08
    )


def rate(h, v, noise):
    return cf.sum_rate(h, v, noise).mean().item()


def test_wmmse_takes_the_textbooks_steps():
    h = complex_normal((30, 5, 7), seeded(1)).to(torch.complex128)
    gram, noise = h @ h.mH, torch.full((30,), 0.05, dtype=torch.float64)
    start = complex_normal((30, 5, 5), seeded(2)).to(h)
    ours = unit(h.mH @ weighted_mmse._step(start, gram, noise, torch.ones(1))[0], (-2, -1))
    torch.testing.assert_close(ours, textbook.wmmse(h, 0.05, 1, start=h.mH @ start))


@pytest.mark.parametrize("noise", [1.0, 0.03, 0.001])
@pytest.mark.parametrize("shape", [(8, 10), (12, 12), (12, 4)])
def test_the_default_is_as_good_as_a_thousand_textbook_steps(shape, noise):
    h = complex_normal((30, *shape), seeded(2)).cdouble()
    assert rate(h, P.wmmse(h, noise), noise) > 0.995 * rate(
        h, textbook.wmmse(h, noise, 1000), noise
    )


def test_selection_is_greedy_zero_forcing_with_water_filling():
    def served_rate(h):
        floors = 0.05 * np.linalg.inv(h @ h.conj().T).diagonal().real
        level = scipy.optimize.brentq(lambda x: (x - floors).clip(0).sum() - 1, 0, 1e6)
        return np.log(level / floors).clip(0).sum()

    groups = complex_normal((10, 6, 4), seeded(4)).cdouble()
    found = selected_powers(groups @ groups.mH, torch.full((10,), 0.05).double())
    for h, powers in zip(groups.numpy(), found, strict=True):
        served, best = [], 0
        while len(served) < 4:
            new, user = max((served_rate(h[[*served, u]]), u) for u in range(6) if u not in served)
            if new <= best:
                break
            served, best = [*served, user], new
        assert powers.nonzero()[:, 0].tolist() == sorted(served)
        assert powers.sum() == pytest.approx(1)


@pytest.mark.parametrize("name", ["wmmse", "statistical", "stochastic"])
@pytest.mark.parametrize("noise", [1e-3, 1e-6])
def test_twins_and_sure_beliefs_lose_nothing(name, noise):
    h = complex_normal((40, 5, 6), seeded(5))
    h[:, 1] = h[:, 0]
    v = PRECODERS[name](h, 1e-4 * noise * torch.eye(6).expand(40, 5, 6, 6), noise)
    assert rate(h, v, noise) > 0.99 * rate(h[:, 1:], P.wmmse(h[:, 1:], noise), noise)


def test_statistical_wmmse_is_converged_and_differentiable():
    h, mean, covariance = beliefs(40, 6, 8)
    longer = P.statistical_wmmse(mean, covariance, 0.01, iterations=1000, tolerance=0)
    v = P.statistical_wmmse(mean.requires_grad_(), covariance, 0.01)
    assert rate(h, v, 0.01) > 0.99 * rate(h, longer, 0.01)
    cf.sum_rate(h, v, 0.01).sum().backward()
    assert mean.grad.isfinite().all() and mean.grad.any()


@pytest.mark.parametrize("noise", [0.03, 0.001])
def test_wmmse_is_not_below_zero_forcing_with_equal_powers_when_gains_differ(noise):
    gains = 10 ** (-torch.linspace(0, 20, 6)[:, None] / 20)
    h = gains * complex_normal((100, 6, 32), seeded(3))
    beams = torch.linalg.pinv(h)
    equal = beams / torch.linalg.vector_norm(beams, dim=-2, keepdim=True) / 6**0.5
    assert (cf.sum_rate(h, P.wmmse(h, noise), noise) > cf.sum_rate(h, equal, noise) - 1e-3).all()


def test_stochastic_wmmse_matches_the_textbook_and_both_robust_forms_gain():
    h, mean, covariance = beliefs(200, 3, 8)

    def rate(v):
        return cf.sum_rate(h, v, 0.01).mean().item()

    start = P.statistical_wmmse(mean, covariance, 0.01)
    ours = P.stochastic_wmmse(mean, covariance, 0.01, 100)
    textbooks = textbook.stochastic_wmmse(mean, covariance, 0.01, 100, start=start)
    assert (ours - textbooks).norm() < 0.4 * (start - textbooks).norm()
    expected = rate(textbooks)
    naive = rate(P.wmmse(mean, 0.01))
    assert min(expected, rate(P.statistical_wmmse(mean, covariance, 0.01))) > 1.05 * naive


def test_statistical_wmmse_follows_its_formula():
    _, mean, covariance = (x[0].numpy().astype(complex) for x in beliefs(1, 3, 5))
    moments = (covariance + mean[:, :, None] * mean[:, None].conj()).conj()
    v = P.statistical_wmmse(mean, covariance, 0.1, iterations=2).numpy()
    received = np.einsum("am,jab,bm->jm", v.conj(), moments, v).real
    total = received.sum(1) + 0.1
    rest = total - received.diagonal()
    a = 1 / rest - 1 / total
    system = np.einsum("j,jab->ab", a, moments) + 0.1 * a.sum() * np.eye(5)
    step = np.linalg.solve(system, np.einsum("jab,bj->aj", moments, v) / rest)
    found = P.statistical_wmmse(mean, covariance, 0.1, iterations=3).numpy()
    np.testing.assert_allclose(found, step / np.linalg.norm(step), atol=1e-9)


@pytest.mark.parametrize("name", PRECODERS)
@given(st.integers(1, 9), st.integers(1, 6), st.integers(-6, 3), st.integers(-7, 2), st.booleans())
def test_degenerate_groups_stay_finite(name, users, antennas, scale, noise, certain):
    _, mean, covariance = beliefs(4, users, antennas)
    mean[0], covariance[0] = mean[0, :1].clone(), covariance[0, :1].clone()  # identical users
    mean[1], covariance[1] = 0, 0
    mean[2, 0], covariance[2, 0] = 0, 0
    gain = 10.0**scale
    v = PRECODERS[name](gain * mean, gain**2 * covariance * (not certain), gain**2 * 10.0**noise)
    assert v.shape == (4, antennas, users) and v.isfinite().all()
    assert torch.linalg.matrix_norm(v)[[0, 3]].tolist() == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("name", PRECODERS)
def test_batch_axes_and_scale_do_not_matter(name):
    _, mean, covariance = beliefs(6, 3, 4)
    together = PRECODERS[name](mean.view(2, 3, 3, 4), covariance.view(2, 3, 3, 4, 4), 0.1)
    alone = PRECODERS[name](1e-6 * mean[5].numpy(), 1e-12 * covariance[5].numpy(), 1e-13)
    torch.testing.assert_close(alone, together[1, 2], atol=2e-3, rtol=0)
