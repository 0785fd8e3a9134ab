"""What a worker process does under a supervisor: it reports its vitals and stops when asked."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from .._telemetry.vitals import Monitor
from .._worker.execution import memory
from .._worker.modes.worker import Worker
from .._worker.shutdown import Quota

log = logging.getLogger("suisha")

_REPORT_EVERY = 0.2
_FINISHING_GRACE = 12 * 3600


def finish(worker: Worker) -> None:
    """Stop the worker without cutting any handler short, for when no one is about to kill it."""
    worker._shutdown.stop(_FINISHING_GRACE)


def report_to_supervisor(
    worker: Worker, monitor: Monitor, file: Path, most: int | None, max_memory: int | None
) -> Callable[[], None]:
    """Start reporting vitals. Return the function that writes them, to call once more at exit."""
    shutdown, grace, writing = worker._shutdown, worker._shutdown.grace, threading.Lock()
    shutdown.quota = Quota(most) if most else None
    shutdown.max_memory = max_memory
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def write() -> None:
        with writing, contextlib.suppress(OSError):
            if monitor.latest:
                file.with_suffix(".new").write_bytes(msgspec.json.encode(monitor.latest))
                file.with_suffix(".new").replace(file)

    def is_spent() -> bool:
        """Return whether the process has used up --max-jobs and should be replaced.

        It waits for one run to end. Otherwise a slow job under --max-jobs 1 would see `stopping` at
        its start, and new processes would be started without end.
        """
        quota, vitals = shutdown.quota, monitor.latest
        is_idle = vitals is not None and not vitals.gauges["suisha_held"]
        return bool(quota and not quota.left and (monitor.handled or is_idle))

    def keep_writing() -> None:
        has_warned = False
        while True:
            write()
            if not shutdown.stopping and (excess := memory.excess(os.getpid(), max_memory)):
                if monitor.handled:  # Or too low a limit would start new processes without end.
                    log.info("This process %s. Making way for a new one.", excess)
                    finish(worker)
                elif not has_warned and monitor.latest and not monitor.latest.gauges["suisha_held"]:
                    has_warned = True
                    log.warning(
                        "Before its first job this process %s, so it will be replaced as soon as "
                        "it has run one. Raise the limit.",
                        excess,
                    )
            if is_spent() and not shutdown.stopping:
                log.info("Started %d messages. Making way for a new process.", most)
                finish(worker)
            time.sleep(_REPORT_EVERY)

    def outlive() -> None:
        """Stop the worker when its standard input closes, and exit if that takes too long."""
        while os.read(lifeline, 1):
            finish(worker)
        worker.stop()
        time.sleep(grace + 1)
        os._exit(0)

    for target in (keep_writing, outlive):
        threading.Thread(target=target, name="suisha-supervised", daemon=True).start()
    return write
