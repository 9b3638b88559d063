"""The command line. Each command imports the library on use, so that `--help` answers at once."""

import io
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from csifeed.cli import data, feedback, studies

app = App(
    name="csifeed",
    help="CSI feedback for FDD massive MIMO: channels, real bits, precoders and sum-rate.",
    help_format="plaintext",
    version=lambda: version("csifeed"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: list[Callable[..., int | None]] = [
    *(studies.demo, data.simulate, data.import_, data.inspect),
    *(feedback.train, feedback.encode, feedback.decode, feedback.export),
    *(studies.evaluate, studies.run, studies.reproduce),
]
for order, command in enumerate(COMMANDS):
    app.command(command, name=command.__name__.rstrip("_"), sort_key=order)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status. Bad input gives one line on stderr."""
    log, handler = logging.getLogger("csifeed"), logging.StreamHandler()
    log.addHandler(handler)
    level = log.level
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except KeyboardInterrupt:
        return 130
    except (CycloptsError, OSError, MemoryError, ValueError) as error:
        from csifeed.errors import CsifeedError

        if isinstance(error, ValueError) and not isinstance(error, CsifeedError | CycloptsError):
            raise
        print(f"csifeed: error: {' '.join(str(error).split()) or 'out of memory'}", file=sys.stderr)
        return 2 if isinstance(error, CycloptsError) else 1
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # tables have signs that some consoles lack
    sys.exit(run())
