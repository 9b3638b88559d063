"""Fitting the joint coder: one mixture for all rows, then each row's tables on real reports."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.layout import Layout
from csifeed.channels.links import Links
from csifeed.channels.sets import TRAINING_BYTES
from csifeed.links.joint.beam import SharedBeam
from csifeed.links.joint.coder import JointCoder, Tallies
from csifeed.links.joint.goals import ChannelGoal, LayerGoal
from csifeed.links.rows import sampled_rows, spread_slots
from csifeed.links.settings import LinkSettings
from csifeed.schemes.mixtures.taps.coder import TapCoder
from csifeed.schemes.mixtures.taps.fit.calibration import Tally
from csifeed.schemes.mixtures.taps.fit.choice import fit_coder
from csifeed.schemes.mixtures.taps.fit.coder import SHORT_BITS
from csifeed.schemes.mixtures.taps.fit.task import Limits
from csifeed.schemes.mixtures.taps.message import GAINS, UNIT_GAIN, length_class
from csifeed.schemes.shared.mirror import Mirror, mirrors_of, with_images
from csifeed.training.progress import progress_bar
from csifeed.training.run import TrainingRun

HELD_BACK_ROWS = 12_000
CALIBRATED_ROWS = 12_000  # of each kind of report
FEWEST_LINKS = 50  # for each class of length
LINKS_AT_ONCE = 500
SEQUENCE = 6  # the reports of one link that a fit with memory follows
# Slots so far apart stand for faster terminals than those of the training set.
STRIDES = (1, 1, 1, 2, 1, 1, 1, 4)


def fit_joint(
    training: Links,
    validation: Links,
    link: LinkSettings,
    lengths: Sequence[int],
    limits: Limits,
    run: TrainingRun,
) -> JointCoder:
    layout, count = link.row_layout(training.layout), link.rows(training.layout)
    goal = LayerGoal() if link.target == "layers" else ChannelGoal()
    most = min(limits.channels, TRAINING_BYTES // (16 * layout.entries))
    (seen, rows), (unseen, held_back) = (
        sampled_rows(links, link, spread_slots(links.layout), -(-size // count))
        for links, size in ((training, most), (validation, HELD_BACK_ROWS))
    )
    beam = SharedBeam(layout.array)

    def leading(x: Tensor) -> Tensor:
        return torch.cat([*map(goal.leading, x.flatten(0, 1).split(LINKS_AT_ONCE))])

    beam.fit(leading(rows), leading(held_back))
    calibration = beam.calibration[:, None]
    mirrors = mirrors_of(rows * calibration.conj(), layout.array, layout.nulls)
    mirrors = [_through(mirror, calibration) for mirror in mirrors]

    def turned(links: Links, x: Tensor, size: int) -> Channels:
        x, sources = with_images(x, mirrors, -(-size // x.shape[1:3].numel()))
        beams = torch.cat([*map(beam.choose, leading(x).split(LINKS_AT_ONCE))])
        x.flatten(0, 1).mul_(beam.phases(beams).conj())
        images = links[sources]  # they stay in the group of their original
        images.groups = sources if links.groups is None else images.groups
        return images.as_rows(x, layout)

    shares = sorted({max(SHORT_BITS, bits // count) for bits in lengths})
    limits = replace(limits, beam_oversamplings=(0,), calibrated=1000, patient=True)
    sets = turned(seen, rows.clone(), most), turned(unseen, held_back.clone(), HELD_BACK_ROWS)
    del rows
    common = fit_coder(*sets, layout.array, lambda h: h, shares, limits, run.part(0.6))
    del sets
    joint = _from_common(common, layout, count, link.memory).to(run.device)
    joint.beam = beam.to(run.device)
    stage = run.part(0.4) if link.memory else run
    links = with_images(held_back, mirrors, HELD_BACK_ROWS)[0].flatten(0, 1)[:, None]
    _calibrate(joint, links, lengths, stage)
    if link.memory:
        slots = list(range(min(validation.layout.slots, SEQUENCE * max(STRIDES))))
        sequences = sampled_rows(validation, link, slots, CALIBRATED_ROWS // SEQUENCE)[1]
        _calibrate(
            joint, with_images(sequences, mirrors, CALIBRATED_ROWS // SEQUENCE)[0], lengths, run
        )
    return joint


def _through(mirror: Mirror, calibration: Tensor) -> Mirror:
    return lambda x: mirror(x * calibration.conj()) * calibration


def _from_common(common: TapCoder, layout: Layout, rows: int, memory: bool) -> JointCoder:
    """Every row starts with the tables of all rows together."""
    joint, tensors = JointCoder(layout, rows, common.structure, memory), common.state_dict()
    for coder in joint.coders:
        coder.load_state_dict(tensors, strict=False)
    for coder in joint.update.coders if joint.update else ():
        # A difference may be as large as a row, or 40 dB smaller.
        gains = torch.arange(GAINS)
        likely = (gains - UNIT_GAIN - layout.entries.bit_length() + 7).abs() <= 8
        coder.syntax.gain.fit(torch.zeros_like(gains[likely]), gains[likely])
    return joint


def _calibrate(joint: JointCoder, rows: Tensor, lengths: Sequence[int], run: TrainingRun) -> None:
    """Fit one stack's tables to the reports on `[link, slot, row, antenna, subband]`.

    With several slots that is the stack of updates.
    """
    updates = rows.shape[1] > 1
    stack = joint.update if updates and joint.update else joint.fresh
    classes = list({length_class(stack.share(bits)): bits for bits in lengths}.values())
    # Long reports are slow, and hold many symbols each.
    shares = torch.tensor(classes) ** -0.5
    total = (
        CALIBRATED_ROWS * run.rounds(100) / 100 / (rows.shape[2] * (SEQUENCE - 1 if updates else 1))
    )
    start = 0
    with progress_bar("fitting the tables") as advance:
        for part, time_share in ((0.25, 0.3), (0.75, 1.0)):
            tallies, stage = [Tally(coder) for coder in stack.coders], run.part(time_share)
            gathered = Tallies(None, tallies, []) if updates else Tallies(tallies, None, [])
            quotas = (
                (part * total * shares / shares.sum())
                .long()
                .clamp_min(min(FEWEST_LINKS, int(total) + 2))
            )
            for bits, quota in zip(classes, quotas.clamp_max(len(rows)).tolist(), strict=True):
                for size in map(len, torch.arange(quota).split(LINKS_AT_ONCE)):
                    links = (start + torch.arange(min(size, 10) if stage.expired else size)) % len(
                        rows
                    )
                    _follow(joint, _strided(rows[links]).to(run.device), bits, gathered)
                    advance(min(1.0, (start := start + size) / total))
            for tally in tallies:
                tally.adapt()
                tally.apply()
            if updates:
                for tally in tallies:
                    tally.fit_typical()
                factors = torch.cat(gathered.factors)
                joint.factor.adapt(torch.zeros_like(factors), factors)


def _strided(rows: Tensor) -> Tensor:
    """`SEQUENCE` slots of each link, or all that it has. At its end, time runs back."""
    slots = rows.shape[1]
    if slots == 1:
        return rows
    links = torch.arange(len(rows))[:, None]
    strides = torch.tensor(STRIDES).clamp_max(slots - 1)[links % len(STRIDES)]
    steps = (slots - 1) // strides  # that fit in one direction
    places = steps - (torch.arange(min(SEQUENCE, slots)) % (2 * steps) - steps).abs()
    return rows[links, places * strides]


def _follow(joint: JointCoder, rows: Tensor, bits: int, tallies: Tallies) -> None:
    memory = joint.cold_memory(len(rows))
    for slot in range(rows.shape[1]):
        report = joint.encode(rows[:, slot], bits, memory, tallies)
        memory = joint.decode(report, memory).memory if slot + 1 < rows.shape[1] else memory
