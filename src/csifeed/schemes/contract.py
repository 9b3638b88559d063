"""The checks of `check_contract` on a scheme for channels."""

import torch
from torch import Tensor

from csifeed.belief import Belief
from csifeed.channels.dataset import Channels
from csifeed.schemes.base import Scheme
from csifeed.tensors import seeded, trace

SNR_DB = 15.0


def check_scheme(scheme: Scheme, loaded: Scheme, test: Channels) -> None:
    """`loaded` is the same model, read back from its file."""
    observation = scheme.observe(test[:12], SNR_DB)
    for bits in {scheme.rates[0], scheme.rates[-1]}:
        report = scheme.encode(observation, bits, SNR_DB)
        assert report.dtype == torch.bool and report.shape == (len(observation), bits), "length"
        if bits == scheme.rates[-1]:
            assert len(report.unique(dim=0)) > 1, "reports must depend on the channel"
        belief = scheme.decode(report, SNR_DB)
        assert belief.mean.shape == (len(report), *test.layout.shape), "the data's own grid"
        check_sound(belief)
        if bits == scheme.rates[-1]:
            different = len(torch.view_as_real(belief.mean).flatten(1).unique(dim=0)) > 1
            assert different, "the belief must depend on the report"

        alone = [scheme.encode(row[None], bits, SNR_DB) for row in observation]
        # Rounding may tip a value over a threshold, and always shows in a float's last bits.
        check_close(scheme.decode(torch.cat(alone), SNR_DB).mean, belief.mean, "encoding alone", 1)
        for row in (0, len(report) - 1):
            single = scheme.decode(report[row : row + 1], SNR_DB)
            check_close(single.mean, belief.mean[row : row + 1], "decoding alone")
            check_close(single.covariance(), belief.covariance()[row : row + 1], "decoding alone")
        assert loaded.encode(observation, bits, SNR_DB).equal(report), "encoding after loading"
        check_close(loaded.decode(report, SNR_DB).covariance(), belief.covariance(), "loading")

        extremes = torch.cat([gain * observation[:2] for gain in (0, 1e-2, 1e2)])
        check_sound(scheme.decode(scheme.encode(extremes, bits, check_level=False)))
        noise = torch.rand(64, bits, generator=seeded(bits)) < torch.linspace(0, 1, 64)[:, None]
        check_sound(scheme.decode(noise))


def check_sound(belief: Belief) -> None:
    covariance = belief.covariance(-1)
    assert belief.mean.isfinite().all() and covariance.isfinite().all(), "finite values"
    size = trace(covariance) + belief.mean[..., -1].abs().square().sum(-1)
    assert ((covariance - covariance.mH).abs().amax((-2, -1)) <= 1e-4 * size).all(), "Hermitian"
    assert (torch.linalg.eigvalsh(covariance)[..., 0] >= -1e-4 * size).all(), "positive covariance"


def check_close(found: Tensor, expected: Tensor, what: str, exceptions: int = 0) -> None:
    errors, sizes = ((x.flatten(1).abs().amax(1)) for x in (found - expected, expected))
    assert (~(errors <= 1e-3 * sizes)).sum() <= exceptions, f"{what} changes the belief"
