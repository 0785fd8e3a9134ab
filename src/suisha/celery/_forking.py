"""The fork server, and the children that it forks to run tasks.

A child must inherit what the app's imports and first signals have set up, so it is forked and not
spawned. But a fork of the running worker could inherit a lock that one of its threads holds. So the
worker forks once, before it has threads, and that copy forks every child.
"""

import contextlib
import os
import pickle
import signal
import sys
import time
import traceback
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import billiard
from billiard.compat import mem_rss
from celery.concurrency.prefork import process_destructor, process_initializer
from celery.exceptions import Ignore, Reject, Retry, SoftTimeLimitExceeded

from .._core import forks
from .._core.errors import describe
from . import _tracing
from ._tracing import Ending

SOFT_LIMIT = signal.SIGUSR1
_SPENT = 155
"""The exit status of a child that has reached its limit of tasks or of memory, as in billiard."""
_CLOSING_TIME = 10
_DYING_TIME = 0.05


class Recipe(NamedTuple):
    app: Any
    hostname: str
    most_tasks: int | None
    most_kibibytes: int | None


def start_server(recipe: Recipe, pipe: Connection, workers_end: Connection) -> int:
    """Returns the fork server's process id. The server ends when the worker does."""
    sys.stdout.flush()
    sys.stderr.flush()
    if pid := os.fork():
        pipe.close()
        return pid
    children: dict[int, Any] = {}
    try:
        workers_end.close()
        os.setpgid(0, 0)  # Only the worker decides what a signal to its group means.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        signal.set_wakeup_fd(-1)
        with contextlib.suppress(EOFError, ConnectionError):
            _serve(recipe, pipe, children)
    except BaseException:
        traceback.print_exc()
    finally:
        for child in children.values():
            if child.is_alive():
                _kill(child)
        os._exit(0)


def _serve(recipe: Recipe, pipe: Connection, children: dict[int, Any]) -> None:
    started = 0
    while True:
        order, number = pipe.recv()
        if order == "fork":
            for pid in [pid for pid, child in children.items() if child.exitcode == _SPENT]:
                del children[pid]
            started += 1
            with Connection(reduction.recv_handle(pipe)) as own:
                child = billiard.get_context("fork").Process(
                    target=_work, args=(recipe, own, pipe), name=f"ForkPoolWorker-{started}"
                )
                child.index = number
                child.start()
            children[child.pid] = child
            pipe.send(child.pid)
        elif order == "is alive":
            pipe.send(number in children and children[number].is_alive())
        elif order == "kill":
            pipe.send(_kill(children.pop(number)) if number in children else _SPENT)
        else:
            _wait_for(list(children.values()), _CLOSING_TIME)
            return


def _kill(child: Any) -> Any:
    """Kills the child and whatever it has started, and returns its exit status."""
    _wait_for([child], _DYING_TIME)  # If it is exiting, its own status says more.
    for kill in (os.killpg, os.kill) if child.is_alive() else (os.killpg,):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(child.pid, signal.SIGKILL)
    child.join()
    return child.exitcode


def _wait_for(children: list[Any], seconds: float) -> None:
    until = time.monotonic() + seconds
    while any(child.is_alive() for child in children) and time.monotonic() < until:
        time.sleep(0.005)


def _work(recipe: Recipe, pipe: Connection, servers_pipe: Connection) -> None:
    servers_pipe.close()
    os.setpgid(0, 0)
    status: Any = 1
    try:
        process_initializer(recipe.app, recipe.hostname)
        status = _run_tasks(recipe, pipe)
    except (EOFError, ConnectionError):
        status = 0
    except SystemExit as exit:
        status = exit.code or 0
    finally:
        process_destructor(os.getpid(), status)
        if sentry := sys.modules.get("sentry_sdk"):  # It hooks only the end of billiard's own loop.
            sentry.flush()
    sys.exit(status)


def _run_tasks(recipe: Recipe, pipe: Connection) -> int:
    is_running, count, depth = False, 0, forks.depth

    def on_soft_limit(*_: object) -> None:
        if is_running:
            raise SoftTimeLimitExceeded

    signal.signal(SOFT_LIMIT, on_soft_limit)
    pipe.send(True)
    while True:
        order = pipe.recv()
        try:
            is_running = True
            ending = _tracing.run(order)
            is_running = False
        except SoftTimeLimitExceeded as error:
            ending = _tracing.failed_with(error)
        except BaseException as error:
            forks.exit_if_forked(depth, error)
            raise
        is_running, count = False, count + 1
        forks.exit_if_forked(depth)
        is_large = bool(recipe.most_kibibytes) and mem_rss() > recipe.most_kibibytes
        is_spent = is_large or count == recipe.most_tasks
        pipe.send((_portable(ending), is_spent))
        if is_spent:
            return _SPENT


def _portable(ending: Ending) -> Ending:
    """An error that does not survive pickling is replaced by one that means the same to Celery."""
    if (error := ending.error) is None:
        return ending
    with contextlib.suppress(Exception):
        pickle.loads(pickle.dumps(ending))
        return ending
    if isinstance(error, Reject):
        plain = Reject(str(error), error.requeue)
    else:
        kind = next((each for each in (Retry, Ignore) if isinstance(error, each)), RuntimeError)
        plain = kind(describe(error))
    info = _tracing.failed_with(plain).raised
    info.traceback = ending.info.traceback
    return Ending((1, info, ending.returned[2])) if ending.returned else Ending(raised=info)
