"""What `suisha worker` and `suisha drain` do with the flags that they share."""

import logging

import typer

from .._app.app import App
from .._telemetry import formats
from . import stopping

_CONCURRENCY = 10


def queues_in(flags: list[str] | None) -> list[str] | None:
    names = [name.strip() for flag in flags or () for name in flag.split(",")]
    return [name for name in names if name] if flags else None


def configure(
    app: App,
    queues: list[str] | None,
    concurrency: int | None,
    pool: str | None,
    loglevel: str | None,
    beat: bool = False,
    max_tasks_per_child: int | None = None,
) -> int:
    """Sets the log up, passes Celery's flags on to its tasks, and returns the concurrency."""
    level = loglevel and {"FATAL": "CRITICAL"}.get(loglevel.upper(), loglevel.upper())
    if level and level not in logging.getLevelNamesMapping():
        raise typer.BadParameter(f"{loglevel!r} is none of debug, info, warning, error, critical.")
    formats.show_logs()
    if app._wiring.given.peer:
        from ..celery import _extension, _worker

        flags = _worker.Flags(pool, beat, level, max_tasks_per_child, stopping.owns_process.get())
        return _extension.of(app._wiring).take(flags, queues, concurrency)
    for_tasks = [
        (pool, "--pool", 'Give a job executor="process", or use --processes.'),
        (beat, "--beat", "Every worker keeps the cron schedules without it."),
        (max_tasks_per_child, "--max-tasks-per-child", "Use --max-jobs."),
    ]
    for is_given, flag, advice in for_tasks:
        if is_given:
            raise typer.BadParameter(f"{flag} is for a Celery app, and this is none. {advice}")
    if level:
        for name in (None, "suisha"):
            logging.getLogger(name).setLevel(level)
    return concurrency or _CONCURRENCY
