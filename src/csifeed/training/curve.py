"""How a network's validation error fell in training."""

import numpy as np

from csifeed.errors import Record

# A stage that gains more in the last third of its steps would have gained from a longer run.
STILL_IMPROVING_DB = 0.1


class LearningCurve(Record):
    """One stage of a fit. Errors are in decibels from any reference, and less is better."""

    stage: str
    steps: tuple[int, ...]
    errors_db: tuple[float, ...]
    seconds: float
    usual_steps: int = 0  # of the scheme's own recipe

    @property
    def late_gain_db(self) -> float:
        """What the last third of the steps added."""
        best = np.minimum.accumulate(self.errors_db)
        return float(np.interp(2 * self.steps[-1] / 3, self.steps, best) - best[-1])

    @property
    def still_improving(self) -> bool:
        # The falling learning rate flattens any curve, so in a short run every gain counts.
        short = self.steps[-1] < self.usual_steps / 2
        return self.late_gain_db > (0 if short else STILL_IMPROVING_DB)
