"""Sets up log output for programs that have none, and labels each line with its job."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from .._core.running import running
from . import logs, sentry

log = logging.getLogger("suisha")

chosen = "text"
"""The format that `show_logs` uses, here and in child processes."""
_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime", sentry.TOLD}


def show_logs(*others: logging.Logger) -> None:
    """Log to standard error, unless the program's own logging set-up takes Suisha's lines.

    If the program has no set-up at all, its own lines go there too. The JSON format is applied in
    either case, and also to the handlers of the `others`.
    """
    _label_records()
    root, was_disabled = logging.getLogger(), logs.undo_disabling()
    if not log.hasHandlers() and (was_disabled or _has_own_set_up()):
        log.addHandler(_Unclaimed())
    elif not log.hasHandlers():
        logging.basicConfig(level=logging.INFO, handlers=[_Unclaimed()])
        for chatty in ("botocore", "watchfiles"):
            logging.getLogger(chatty).setLevel(logging.WARNING)
    if log.level == logging.NOTSET and log.getEffectiveLevel() == logging.WARNING:
        log.setLevel(logging.INFO)
    if chosen == "json":
        logging.captureWarnings(True)
        for handler in [each for logger in (root, log, *others) for each in logger.handlers]:
            handler.setFormatter(_Json())


def withdraw() -> None:
    """Undo `show_logs`, so that a library which sets logging up finds it untouched."""
    for logger in (logging.getLogger(), log):
        for handler in [each for each in logger.handlers if isinstance(each, _Unclaimed)]:
            logger.removeHandler(handler)
            logger.setLevel(logging.NOTSET if logger is log else logging.WARNING)


def _has_own_set_up() -> bool:
    """Return whether the program has configured logging itself.

    A configuration names its handlers, and a library that adds one to its own logger does not.
    Django configures its own loggers in every project, so those do not count either.
    """
    return any(
        handler.name
        for name, logger in list(logging.root.manager.loggerDict.items())
        if isinstance(logger, logging.Logger) and not name.startswith("django")
        for handler in logger.handlers
    )


class _Unclaimed(logging.StreamHandler):  # type: ignore[type-arg]
    """A handler that skips any record which another handler prints, so no line comes twice."""

    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(_Text("%(asctime)s %(levelname)-7s %(message)s"))

    def filter(self, record: logging.LogRecord) -> bool:
        logger: logging.Logger | None = logging.getLogger(record.name)
        while logger:
            if any(each is not self and _prints(each, record) for each in logger.handlers):
                return False
            logger = logger.parent
        return True


def _prints(handler: logging.Handler, record: logging.LogRecord) -> bool:
    is_console = getattr(handler, "stream", None) in (sys.stderr, sys.stdout)
    return is_console and record.levelno >= handler.level and bool(handler.filter(record))


def _about(job: Any) -> dict[str, Any]:
    """Return a job's log attributes, prefixed so that they cannot clash with a user's `extra`."""
    return {f"suisha_{field}": getattr(job, field) for field in logs.JOB_FIELDS}


def _label_records() -> None:
    make = logging.getLogRecordFactory()
    if getattr(make, "__module__", None) == __name__:
        return

    def labelled(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if context := running.get(None):
            vars(record).update(_about(context))
        return record

    logging.setLogRecordFactory(labelled)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line, facts = super().formatMessage(record), vars(record)
        if "suisha_id" not in facts or record.name == log.name:
            return line
        return "{} [{suisha_name} {suisha_id!a:.102} attempt {suisha_attempt}]".format(
            line, **facts
        )


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        extra = {name: value for name, value in vars(record).items() if name not in _USUAL}
        line = {
            **{name.replace("suisha_", "job_"): value for name, value in extra.items()},
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=repr, skipkeys=True)
