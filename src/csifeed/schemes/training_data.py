"""What a model remembers of its training set, and the checks of new data against that."""

import math
from typing import Any, Self

from torch import Tensor

from csifeed.channels.dataset import Channels
from csifeed.channels.levels import GainRange, check_level, gain_range
from csifeed.channels.sets import ChannelSet
from csifeed.errors import Record
from csifeed.training.curve import LearningCurve

SET_REMEDY = (
    "If only the units differ, load the file with gain_db={gain} (--gain-db), or scale the array"
)
ARRAY_REMEDY = "Scale raw channels first: cf.Channels(h, array=...) or cf.load_channels(path)"
# A few pilots may all but miss a channel.
PILOT_LOSS_DB = 25.0
# An observation may be noisy without saying so, as at an SNR of -10 dB.
UNSTATED_NOISE = 10.0


class TrainingData(Record):
    gains_db: GainRange | None = None  # where 98% of the channels' mean powers lie
    conventions: dict[str, Any] = {}  # the options by which their file differed from ours
    warnings: tuple[str, ...] = ()
    curves: tuple[LearningCurve, ...] = ()  # of a network, stage by stage
    from_exchange: bool = False  # if so, its encoder is for another party's decoder
    # Models of format version 1 decode reports as if eigenvectors were observed with noise.
    noise_on_eigenvectors: bool = False

    @classmethod
    def of(cls, channels: ChannelSet) -> Self:
        gains_db = gain_range(channels.probe())
        return cls(gains_db=gains_db, conventions=channels.conventions, warnings=channels.warnings)

    def check_set(self, channels: Channels) -> None:
        """`channels` are on the model's scale already."""
        if self.gains_db is not None:
            channels.check_level(self.gains_db, SET_REMEDY)

    def check_array(self, h: Tensor, tolerance_db: float) -> None:
        self._check(h, "the channels", -tolerance_db, tolerance_db, noise=0.0)

    def check_observation(
        self, y: Tensor, tolerance_db: float, pilot_gain: float | None, snr_db: float | None
    ) -> None:
        """`pilot_gain` is the most by which pilots raise the power, if there are any."""
        below, above = (PILOT_LOSS_DB, 10 * math.log10(pilot_gain)) if pilot_gain else (0, 0)
        noise = UNSTATED_NOISE if snr_db is None else 10 ** (-snr_db / 10)
        self._check(y, "the observation", -tolerance_db - below, tolerance_db + above, noise)

    def _check(self, x: Tensor, what: str, below: float, above: float, noise: float) -> None:
        if self.gains_db is not None and math.isfinite(above):
            low, high = self.gains_db
            high_with_noise = 10 * math.log10(10 ** ((high + above) / 10) + noise)
            check_level(x, self.gains_db, what, ARRAY_REMEDY, (low + below, high_with_noise))
