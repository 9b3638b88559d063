"""How long a fit may take, where it runs, and what seeds it."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch

from csifeed.errors import CsifeedError
from csifeed.training import processes
from csifeed.training.curve import LearningCurve


@dataclass(frozen=True)
class TrainingRun:
    """Either a wall-clock `deadline` (of `time.monotonic`), or `steps`, or a scheme's default."""

    deadline: float | None = None
    steps: int | None = None
    seed: int = 0
    device: torch.device = torch.device("cpu")  # noqa: RUF009
    checkpoints: Path | None = None  # a folder from which an interrupted fit goes on
    curves: list[LearningCurve] = field(default_factory=list)  # which its stages add to

    @classmethod
    def starting_now(
        cls, minutes: float | None, steps: int | None, seed: int, device: str | torch.device
    ) -> Self:
        if minutes is not None and steps is not None:
            raise CsifeedError("give either minutes or steps, not both")
        if minutes is not None and not 0 < minutes < float("inf"):
            raise CsifeedError(f"minutes must be positive, not {minutes}")
        if steps is not None and (not isinstance(steps, int) or steps < 0):
            raise CsifeedError(f"steps must be a whole number from 0 up, not {steps}")
        deadline = None if minutes is None else time.monotonic() + 60 * minutes
        return cls(deadline, steps, seed, processes.join(usable_device(device)))

    @property
    def expired(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def rounds(self, usual: int) -> int:
        """How often to repeat a stage outside the loop: as usual, unless `steps` is fewer.

        `steps=0` asks for a whole warm start and no training, so it caps nothing.
        """
        return min(usual, self.steps or usual)

    def at_most(self, steps: int) -> Self:
        """For a stage that gains nothing from more `steps`; it still ends at the deadline."""
        return replace(self, steps=steps if self.steps is None else min(steps, self.steps))

    def part(self, fraction: float) -> Self:
        """The budget of one stage: this fraction of the time that is left, and the same steps."""
        if self.deadline is None:
            return self
        now = time.monotonic()
        return replace(self, deadline=now + fraction * (self.deadline - now))


def usable_device(name: str | torch.device) -> torch.device:
    if str(name).partition(":")[0] in ("mps", "meta"):
        raise CsifeedError(
            f"device {str(name)!r} is not supported: csifeed needs complex double precision; use "
            "cpu or cuda"
        )
    try:
        torch.zeros(1, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0]
        raise CsifeedError(f"device {str(name)!r} is not usable: {reason}") from error
    return torch.device(name)
