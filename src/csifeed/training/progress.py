"""A progress bar on stderr, shown only in a terminal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

STDERR = Console(stderr=True)


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done."""
    with (
        _interrupts_remembered() as check,
        Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=STDERR,
            transient=True,
            redirect_stdout=False,
            disable=not STDERR.is_terminal,
        ) as bar,
    ):
        task = bar.add_task(title, total=1.0)

        def advance(fraction: float) -> None:
            check()
            bar.update(task, completed=fraction)

        yield advance


@contextmanager
def _interrupts_remembered() -> Iterator[Callable[[], None]]:
    """Yield a function that raises a Ctrl-C again.

    Python drops one that strikes inside a finaliser, and h5py runs many of those.
    """
    pressed = threading.Event()

    def check() -> None:
        if pressed.is_set():
            raise KeyboardInterrupt

    def handle(*_: object) -> None:
        pressed.set()
        check()

    ours = threading.current_thread() is threading.main_thread()
    ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, handle)
    try:
        yield check
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        check()
