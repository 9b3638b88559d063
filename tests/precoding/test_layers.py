import numpy as np
import pytest
import torch

import csifeed as cf
from csifeed.channels.eigenvectors import layers_of
from csifeed.tensors import complex_normal, seeded

H = complex_normal((20, 3, 4, 8), seeded(0))
NOISE = torch.tensor([0.01, 0.1, 1.0])


def effective(h, rank=2):
    layers, gains = layers_of(h[..., None], 1, rank)
    return (layers * gains.sqrt()[..., None, :])[..., 0]


def test_irc_sinrs_equal_the_formula():
    v = complex_normal((20, 8, 3, 2), seeded(1))
    found = cf.irc_sinrs(H, v, NOISE)
    for group, user, layer in np.ndindex(found.shape):
        received = (H[group, user].cdouble() @ v[group].flatten(1).cdouble()).numpy()
        own, others = received[:, 2 * user + layer], np.delete(received, 2 * user + layer, 1)
        disturbance = others @ others.conj().T + NOISE[user].item() * np.eye(4)
        assert found[group, user, layer] == pytest.approx(
            (own.conj() @ np.linalg.solve(disturbance, own)).real, rel=1e-3
        )


def test_one_user_gets_the_capacity_of_water_filling():
    h = H[:, :1]
    rates = cf.irc_sum_rate(h, cf.precoding.layered(effective(h, 4), 1.0), 1.0)
    for rate, gains in zip(rates, torch.linalg.svdvals(h[:, 0]).square().double(), strict=True):
        level = min((1 + (1 / gains[:n]).sum()) / n for n in range(1, 5))
        assert rate == pytest.approx((level * gains).clamp_min(1).log2().sum().item(), rel=2e-3)


@pytest.mark.parametrize("robust", [False, True])
def test_each_users_own_noise_and_weight_count(robust):
    mean, weights = effective(H), torch.tensor([1.0, 1.0, 5.0])
    covariance = 0.01 * torch.eye(8).expand(20, 3, 2, 8, 8) if robust else None

    def rates(noise, weights):
        v = cf.precoding.layered(mean, noise, covariance, weights)
        return cf.irc_sinrs(H, v, NOISE).log1p().sum(2).mean(0)

    plain, weighted = rates(NOISE, None), rates(NOISE, weights)
    assert plain.sum() > rates(NOISE.flip(0), None).sum() + 0.3
    assert weighted @ weights > 1.03 * (plain @ weights) and weighted[2] > plain[2]


def test_a_user_of_lower_rank_gets_no_power_for_the_rest():
    mean = effective(H)
    mean[:, 0, 1] = 0
    v = cf.precoding.layered(mean, 0.1)
    assert v[:, :, 0, 1].abs().max() < 1e-6 and v.abs().square().sum((1, 2, 3)) == pytest.approx(
        1, abs=1e-4
    )
    with pytest.raises(cf.CsifeedError, match="takes no weights"):
        cf.precoding.layered(mean, 0.1, weights=[1, 2, 3], precoder="rzf")


def test_one_call_leads_from_sionnas_tensor_to_a_precoder_for_every_subcarrier():
    h = cf.simulate_links("nr-uma", 6, slots=2, array="1x4x2", subcarriers=10).h
    theirs = h.unflatten(0, (3, 2)).movedim(2, 4)[:, :, :, None]
    links = cf.Links.from_sionna(theirs, array="1x4x2", subband=4)
    torch.testing.assert_close(links.h, h)
    feedback = cf.train(links, "type1", rank=2)
    belief = feedback.decode(feedback.encode(feedback.observe(links)))
    v = belief.precoders(2, 0.1, precoder="robust_rzf")
    assert v.shape == (3, 2, 10, 8, 4)
    own = belief.mean[2:4, 1, ..., 2], 0.1, belief.covariance(2)[2:4, 1]
    expected = cf.precoding.layered(*own, precoder="robust_rzf").flatten(1)
    torch.testing.assert_close(v[1, 1, 8:], expected.expand(2, -1, -1), atol=1e-4, rtol=0)
