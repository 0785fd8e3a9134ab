"""`suisha worker`"""

import contextlib
import enum
import gc
import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

from .._telemetry import formats
from .._telemetry.vitals import Monitor
from .._transport.sdk import Sdk
from .._worker.execution import memory
from .._worker.shutdown import GRACE
from . import celery_flags, health, loading, stopping, supervised, working
from .ecs_agent import Agent
from .health import Fleet
from .options import AppArgument, Broker, Concurrency, LogLevel, Pool, Queues
from .protection import Protection
from .supervisor import Supervisor

log = logging.getLogger("suisha")

_YOUNG_OBJECTS = 10_000
_GRACE_FOR_TASKS = 12 * 3600
"""Celery lets a running task finish, and one without `acks_late` would not run again."""


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args, ctx.meta["notes"] = celery_flags.answer(args)
        return super().parse_args(ctx, args)


def _bytes_in(size: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([MG])i?B?", size.strip(), re.IGNORECASE)
    amount = int(float(found[1]) * 2 ** (20 if found[2] in "Mm" else 30)) if found else 0
    if not amount:
        raise typer.BadParameter(f"{size!r} is not a size above 0. Write it as in 512M or 1.5G.")
    if not memory.resident(os.getpid()):
        raise typer.BadParameter(
            "A process's size is read from Linux's /proc, which this system lacks, so the limit "
            "could not be kept. Use --max-jobs."
        )
    return amount


def worker(
    ctx: typer.Context,
    app: AppArgument = None,
    queue: Queues = None,
    concurrency: Concurrency = None,
    processes: Annotated[int, Option(min=1, help="Each has its own concurrency.")] = 1,
    max_jobs: Annotated[
        int | None, Option(min=1, help="Replace a process once it has run this many.")
    ] = None,
    max_memory: Annotated[
        int | None,
        Option(
            parser=_bytes_in,
            metavar="SIZE",
            help="Replace a process that is past this, as in 512M.",
        ),
    ] = None,
    protect: Annotated[
        bool, Option("--protect", help="On ECS, hold off scale-in and deploys while handlers run.")
    ] = False,
    grace: Annotated[
        float | None,
        Option(min=0, help="Seconds that a shutdown may take. Default: 25, or 12 h for Celery."),
    ] = None,
    health_port: Annotated[
        int | None, Option(min=1, max=65_535, help="Serve /live, /ready and /metrics.")
    ] = None,
    health_host: Annotated[
        str, Option(help="The address that it listens on. Default: all, IPv4 and IPv6.")
    ] = "",
    reload: Annotated[bool, Option("--reload", help="Restart when a Python file changes.")] = False,
    log_format: Annotated[LogFormat, Option()] = LogFormat.TEXT,
    loglevel: LogLevel = None,
    pool: Pool = None,
    beat: Annotated[bool, Option("--beat", "-B", help="Keep Celery's beat_schedule.")] = False,
    max_tasks_per_child: Annotated[
        int | None, Option(min=1, help="Replace a process of Celery's pool after this many.")
    ] = None,
    broker: Broker = None,
    vitals_file: Annotated[Path | None, Option(hidden=True)] = None,
) -> None:
    """Run the app's handlers until stopped."""
    stopping.exit_on_signals()
    formats.chosen = log_format.value
    agent = Agent() if protect and not vitals_file else None
    if not vitals_file and (processes > 1 or max_jobs or max_memory or reload):
        formats.show_logs()
        command = [sys.executable, "-m", "suisha", *sys.argv[1:]]
        supervisor = Supervisor(
            command, processes, max(GRACE if grace is None else grace, 2), reloads=reload
        )
        if health_port:
            health.serve(health_host, health_port, lambda: supervisor.fleet)
        protection = agent and Protection(agent, lambda: supervisor.fleet, supervisor.finish)
        with protection.kept() if protection else contextlib.nullcontext():
            status = supervisor.run()
        raise typer.Exit(status)

    monitor = Monitor()

    def alone() -> Fleet:
        return Fleet([*filter(None, [monitor.latest])], {})

    if health_port and not vitals_file:
        health.serve(health_host, health_port, alone)
    loaded = loading.load(app, broker)
    names = working.queues_in(queue)
    size = working.configure(loaded, names, concurrency, pool, loglevel, beat, max_tasks_per_child)
    for note in ctx.meta["notes"]:
        log.warning("%s", note)
    usual = _GRACE_FOR_TASKS if loaded._wiring.given.peer else GRACE
    monitor.grace = usual if grace is None else grace
    running = loaded.worker(queues=names, concurrency=size, grace=monitor.grace)
    running._shutdown.outlasts_sigterm = bool(loaded._wiring.given.peer)
    if agent:
        protection = Protection(agent, alone, lambda: supervised.finish(running))
        loaded._registry.extensions.append(protection)
    if health_port or vitals_file or agent:
        loaded._wiring.services.monitor = monitor
    report = vitals_file and supervised.report_to_supervisor(
        running, monitor, vitals_file, max_jobs, max_memory
    )
    _collect_less_often()
    Sdk.collects_garbage = gc.isenabled()
    running.run()
    if callable(report):
        report()
    stopping.exit_by(min(running._shutdown.deadline or 0, time.monotonic() + (grace or GRACE)))


def _collect_less_often() -> None:
    """Make the garbage collector run less often.

    The messages that a busy worker holds would trigger it all the time, at a tenth of the worker's
    CPU. If the app has raised the threshold or turned collection off, that setting stays.
    """
    young, *older = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
