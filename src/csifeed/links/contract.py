"""The checks of `check_contract` that only the feedback of links needs."""

import safetensors.torch
import torch

from csifeed.channels.links import Links
from csifeed.links.feedback import Feedback
from csifeed.schemes.contract import SNR_DB, check_close, check_sound
from csifeed.tensors import seeded, trace

LINKS, SLOTS = 8, 5


def check_feedback(feedback: Feedback, loaded: Feedback, test: Links) -> None:
    """`loaded` is the same model, read back from its file."""
    y = feedback.observe(test[:LINKS], SNR_DB)
    y = y[:, torch.arange(SLOTS) % y.shape[1]]
    # Links lose their first report, one, two in a row, or none.
    links, slots = torch.arange(len(y))[:, None], torch.arange(SLOTS)
    received = (slots != links % 4) & ((slots != 3) | (links % 4 != 2)) | (links > 3)
    for bits in {feedback.rates[0], feedback.rates[-1]}:
        report = feedback.encode(y, bits, SNR_DB, received)
        assert report.dtype == torch.bool and report.shape == (*y.shape[:2], bits), "length"
        belief = feedback.decode(report, SNR_DB, received)
        check_sound(belief)
        if bits == feedback.rates[-1]:
            assert len(report[:, 0].unique(dim=0)) > 1, "reports must depend on the channel"
            means = torch.view_as_real(belief.mean[:, -1]).flatten(1)
            assert len(means.unique(dim=0)) > 1, "the belief must depend on the report"
        assert loaded.encode(y, bits, SNR_DB, received).equal(report), "encoding after loading"
        alone = loaded.decode(report[-1:], SNR_DB, received[-1:])
        check_close(alone.mean, belief.mean[-1:], "decoding alone")
        check_close(alone.covariance(), belief.covariance()[-1:], "decoding alone")

        other = torch.cat([y[:, :2], y[:, 2:].roll(1, 0)], 1)
        changed = feedback.encode(other, bits, SNR_DB, received)
        assert changed[:, :2].equal(report[:, :2]), "a report must not depend on later slots"
        later = feedback.decode(changed, SNR_DB, received)
        check_close(later.mean[:, :2], belief.mean[:, :2], "a later report")

        damaged = feedback.decode(report ^ ~received[..., None], SNR_DB, received)
        check_close(damaged.mean, belief.mean, "a lost report's content")
        errors = trace(belief.covariance(feedback.link.row_layout(feedback.layout).active[0])).sum(
            2
        )
        lost = ~received[:, 1:] & received[:, :-1]
        assert (errors.diff(dim=1)[lost] > -1e-4 * errors[:, 1:][lost]).all(), "a loss adds doubt"

        _check_restarts(loaded, y, received, report, belief.mean)
        noise = (
            torch.rand(32, 3, bits, generator=seeded(bits))
            < torch.linspace(0, 1, 32)[:, None, None]
        )
        check_sound(feedback.decode(noise))
        extremes = torch.cat([gain * y[:1, :3] for gain in (0, 1e-2, 1e2)])
        check_sound(feedback.decode(feedback.encode(extremes, bits, check_level=False)))


def _check_restarts(
    feedback: Feedback,
    y: torch.Tensor,
    received: torch.Tensor,
    report: torch.Tensor,
    mean: torch.Tensor,
) -> None:
    """Both ends step through the slots, each time from a saved state."""
    terminal = station = None
    for slot in range(y.shape[1]):
        bits, terminal = feedback.encode_step(
            y[:, slot], terminal, report.shape[2], SNR_DB, received[:, slot - 1]
        )
        assert bits.equal(report[:, slot]), "a restart changes a report"
        belief, station = feedback.decode_step(bits, station, SNR_DB, received[:, slot])
        check_close(belief.mean, mean[:, slot], "a restart")
        terminal, station = (
            safetensors.torch.load(safetensors.torch.save(s)) for s in (terminal, station)
        )
