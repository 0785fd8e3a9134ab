"""Keeps several worker processes running, and ends them all together.

A child writes its vitals to a file, and stops in order when its standard input closes. That is how
it is asked to stop, since on Windows `terminate` kills at once. It also means that not even kill -9
of the supervisor leaves an orphan. A byte on that input asks it to finish, however long that takes.
"""

import contextlib
import logging
import math
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from .._telemetry.logs import span
from .._telemetry.vitals import Vitals
from .._worker.modes.signals import ECHO
from .health import Fleet

log = logging.getLogger("suisha")

_LOOK_EVERY = 0.1
_LONGEST_PAUSE = 30
_HEALTHY_AFTER = 30
_TIME_TO_REPORT = 1


class _Child:
    def __init__(self, command: Sequence[str], folder: Path) -> None:
        self._file = folder / os.urandom(8).hex()
        self.started_at = time.monotonic()
        self.process = subprocess.Popen(
            [*command, "--vitals-file", str(self._file)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self.vitals: Vitals | None = None
        self.has_worked = self.is_retiring = False
        self._terminate_at: float | None = None

    def look(self) -> int | None:
        """Read the child's vitals, and return its exit status, or None if it is running."""
        status = self.process.poll()
        with contextlib.suppress(OSError):
            self.vitals = msgspec.json.decode(self._file.read_bytes(), type=Vitals)
            self.has_worked |= self.vitals.is_ready or bool(self.vitals.counters)
        if not self.vitals and time.monotonic() > (self._terminate_at or math.inf):
            # It has no work yet, and may be importing the app and so not watching its input.
            self._terminate_at = math.inf  # It would take a second signal as an order to exit.
            self.process.terminate()
        return status

    def ask_to_stop(self) -> None:
        assert self.process.stdin
        self.is_retiring = True
        self.process.stdin.close()
        self._terminate_at = self._terminate_at or time.monotonic() + _TIME_TO_REPORT

    def ask_to_finish(self) -> None:
        assert self.process.stdin
        if not self.is_retiring:
            self.is_retiring = True
            with contextlib.suppress(OSError):
                os.write(self.process.stdin.fileno(), b".")

    def kill(self) -> None:
        with self.process:  # Leaving the block closes its input, and waits for it.
            self.process.kill()
        self._file.unlink(missing_ok=True)


class Supervisor:
    def __init__(self, command: Sequence[str], size: int, grace: float, *, reloads: bool) -> None:
        self.fleet = Fleet([], {})
        self._command = command
        self._size = size
        self._grace = grace
        self._reloads = reloads
        self._children: list[_Child] = []
        self._ended = Counter[str]()
        self._changed = threading.Event()
        self._signals: list[float] = []
        self._has_worked = self._is_finishing = False
        self._failures = self._status = 0
        self._start_at = 0.0

    def run(self) -> int:
        """Supervise the workers until stopped, and return the exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: self._signals.append(time.monotonic()))
        with tempfile.TemporaryDirectory(prefix="suisha-") as folder, self._watching_files():
            try:
                while not (self._signals or self._status or self._is_finishing):
                    self._reload_if_changed()
                    self._fill(Path(folder))
                    self._look()
                self._let_finish()
                self._stop()
            finally:
                for child in self._children:
                    child.kill()
        return self._status

    def finish(self) -> None:
        """Have `run` return once the running handlers have ended. Any thread may call it."""
        self._is_finishing = True

    def _let_finish(self) -> None:
        while self._children and not (self._signals or self._status):
            for child in self._children:
                child.ask_to_finish()
            self._look()

    def _fill(self, folder: Path) -> None:
        """Start missing workers.

        A stopping one counts as missing, as its last poll may take 20 s.
        """
        while sum(not c.is_retiring for c in self._children) < self._size:
            if time.monotonic() < self._start_at:
                return
            self._children.append(_Child(self._command, folder))

    def _look(self) -> None:
        time.sleep(_LOOK_EVERY)
        for child in list(self._children):
            status = child.look()
            self._has_worked |= child.has_worked
            if status is not None:
                self._children.remove(child)
                self._ended.update(child.vitals.counters if child.vitals else {})
                child.kill()
                if status and not child.is_retiring:
                    self._handle_crash(child, status)
            elif child.vitals and child.vitals.is_stopping:
                child.is_retiring = True
        self._reap_orphans()
        self.fleet = Fleet([c.vitals for c in self._children if c.vitals], dict(self._ended))

    def _reap_orphans(self) -> None:
        """When running as PID 1, reap the processes that a dead worker had started."""
        own = {child.process.pid for child in self._children}
        with contextlib.suppress(ChildProcessError):
            while os.getpid() == 1:
                ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                if not ended or ended.si_pid in own:
                    return
                os.waitpid(ended.si_pid, 0)

    def _handle_crash(self, child: _Child, status: int) -> None:
        if status in (1, 2) and not (self._has_worked or self._reloads):
            self._status = status  # The set-up is wrong, and the child has printed why.
            return
        was_healthy = time.monotonic() > child.started_at + _HEALTHY_AFTER
        self._failures = 1 if was_healthy else self._failures + 1
        pause = min(0.25 * 2 ** min(self._failures, 10), _LONGEST_PAUSE)
        self._start_at = time.monotonic() + pause
        log.error(
            "Worker %d ended with status %d. Restarting in %g s.", child.process.pid, status, pause
        )

    def _stop(self) -> None:
        grace = max([self._grace, *(each.grace for each in self.fleet.vitals)])
        if self._signals:
            log.info("Stopping within %s. A second signal exits at once.", span(grace))
        deadline = time.monotonic() + grace + 0.5
        for child in self._children:
            child.ask_to_stop()
        while self._children and time.monotonic() < deadline:
            if self._signals and self._signals[-1] > self._signals[0] + ECHO:
                self._status = 130
                return
            self._look()

    def _reload_if_changed(self) -> None:
        if self._changed.is_set():
            self._changed.clear()
            log.info("The code has changed. Restarting.")
            self._failures, self._start_at = 0, 0
            for child in self._children:
                child.ask_to_stop()

    @contextlib.contextmanager
    def _watching_files(self) -> Iterator[None]:
        if not self._reloads:
            yield
            return
        import watchfiles

        def watch() -> None:
            python = watchfiles.PythonFilter()
            for _ in watchfiles.watch(
                ".", watch_filter=python, stop_event=done, raise_interrupt=False
            ):
                self._changed.set()

        done, thread = threading.Event(), threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
