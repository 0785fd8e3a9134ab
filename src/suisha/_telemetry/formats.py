"""Log output for programs that have set up none, and the job that each line comes from."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

from .._core.running import running

log = logging.getLogger("suisha")

chosen = "text"
"""The format that `show_logs` uses, here and in child processes."""
_FIELDS = ("id", "name", "queue", "attempt")
_USUAL = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def show_logs() -> None:
    """Log to standard error, unless the program has its own set-up. JSON reformats that too."""
    _label_records()
    root = logging.getLogger()
    if not log.hasHandlers():
        logging.basicConfig(level=logging.INFO)
        root.handlers[0].setFormatter(_Text("%(asctime)s %(levelname)-7s %(message)s"))
        for chatty in ("botocore", "watchfiles"):
            logging.getLogger(chatty).setLevel(logging.WARNING)
    elif log.level == logging.NOTSET and log.getEffectiveLevel() == logging.WARNING:
        log.setLevel(logging.INFO)
    if chosen == "json":
        logging.captureWarnings(True)
        for handler in root.handlers:
            handler.setFormatter(_Json())


def _about(job: Any) -> dict[str, Any]:
    """The attributes of a record, under names that no `extra` of a user's would clash with."""
    return {f"suisha_{field}": getattr(job, field) for field in _FIELDS}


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
