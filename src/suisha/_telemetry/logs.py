"""Log output for programs that have set up none, and the wording that log lines share."""

import logging
from pathlib import Path
from types import TracebackType

_OWN_CODE = str(Path(__file__).parents[1] / "_")


def show_logs() -> None:
    """Log to standard error, unless the program has its own set-up."""
    logger = logging.getLogger("suisha")
    if not logger.hasHandlers():
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s")
        logging.getLogger("botocore").setLevel(logging.WARNING)
    elif logger.level == logging.NOTSET and logger.getEffectiveLevel() == logging.WARNING:
        logger.setLevel(logging.INFO)


def users_traceback(
    error: BaseException | None,
) -> tuple[type[BaseException], BaseException, TracebackType] | None:
    """`exc_info` that starts at the user's first frame; None if there is no such frame."""
    frames = error.__traceback__ if error else None
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OWN_CODE):
        frames = frames.tb_next
    return (type(error), error, frames) if error and frames else None


def span(seconds: float) -> str:
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def one_line(text: str, most: int = 300) -> str:
    """Someone else's text, cut short and unable to forge a log line or steer a terminal."""
    cut = text if len(text) <= most else text[: most - 1] + "…"
    return cut if cut.isprintable() else repr(cut)[1:-1]
