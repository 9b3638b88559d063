"""What a score is measured under, and what it holds."""

from collections.abc import Callable
from dataclasses import dataclass

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from csifeed.errors import Record
from csifeed.precoding.registry import Precoder, precoder_for
from csifeed.studies.scoring.sampling import MOST_GROUPS

BEST = "best"  # as a precoder: whichever of `CANDIDATES` gives the highest sum-rate
GRAPH = "graph"  # as a precoder: the one that a scheme was trained with
CANDIDATES = ("statistical_wmmse", "robust_rzf", "wmmse")
WARM_UP = 5  # the first reports of a link, in which memory and prediction start, are not scored
MOST_SUBBANDS = 128


class Condition(Record):
    """All that decides a score, apart from the model and the test channels."""

    bits: PositiveInt | None = None
    snr_db: float | None = Field(None, ge=-150, le=150)
    users: PositiveInt | None = None
    precoder: str | Callable | None = None  # by default robust if the belief has a covariance
    seed: int = 0
    groups: int = Field(500, ge=1, le=MOST_GROUPS)
    subband: PositiveInt | None = None
    perfect_observation: bool = False
    # For links:
    rank: PositiveInt | None = None  # of perfect CSI
    loss: float | None = Field(None, ge=0, lt=1)
    warm_up: NonNegativeInt = WARM_UP

    @model_validator(mode="after")
    def _complete(self) -> "Condition":
        if self.users is not None and self.snr_db is None:
            raise ValueError("a sum-rate needs snr_db as well as users")
        if self.precoder not in (None, BEST, GRAPH):
            assert self.precoder is not None
            precoder_for(self.precoder)
        return self


class Score(Record):
    precoder: str | None
    block_sizes: dict[str, list[int]]
    block_means: dict[str, list[float]]


@dataclass(frozen=True)
class Trial:
    """Feedback that has been run on all test rows."""

    metrics: dict[str, Tensor]  # for each row. Names that end in `_db` still hold ratios.
    robust: bool  # whether its beliefs have a covariance
    sum_rates: Callable[[Tensor, Precoder], Tensor]  # of groups of rows `[group, user]`
    entries: int  # that one user of such a group needs in memory


def precoded_subbands(active: Tensor, width: int | None) -> tuple[list[int], Tensor]:
    """The `active` frequencies that get a precoder, and which of them serves each one."""
    width = width or -(-len(active) // MOST_SUBBANDS)
    _, subband_of, sizes = (active // width).unique(return_inverse=True, return_counts=True)
    return [int(part[len(part) // 2]) for part in active.split(sizes.tolist())], subband_of
