"""Hard EM, which is also Lloyd's algorithm and k-means."""

from collections.abc import Callable

from torch import Tensor

from csifeed.training.run import TrainingRun


def hard_em(
    assign: Callable[[], Tensor], refit: Callable[[Tensor], object], rounds: int, run: TrainingRun
) -> Tensor:
    """Give each point its best label, refit the classes to their members, and repeat.

    Returns the last labels. There is at least one round, even if the run has expired.
    """
    for _ in range(run.rounds(rounds)):
        labels = assign()
        refit(labels)
        if run.expired:
            break
    return labels
