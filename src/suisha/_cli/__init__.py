"""The command line: a thin door."""

import signal
import sys


def main() -> None:
    # Before the slow imports. As PID 1, a process ignores any signal that it does not handle.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))

    from .._core.errors import SuishaError
    from .commands import cli

    try:
        cli(prog_name="suisha")
    except SuishaError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
