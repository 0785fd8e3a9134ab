"""A worker's health and metrics, in a form that can be added up over processes."""

import bisect
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import Struct

_BOUNDS = (0.005, 0.025, 0.1, 0.5, 1, 5, 30, 120, 600, 3600)
_SILENT_TOO_LONG = 30
_KINDS = {
    "suisha_runs_total": ("counter", "Messages that were settled, by what became of them."),
    "suisha_run_seconds": ("histogram", "How long handlers ran."),
    "suisha_running": ("gauge", "Handlers that are running."),
    "suisha_held": ("gauge", "Messages that are held, running or not."),
    "suisha_slots": ("gauge", "Handlers that could run at once."),
    "suisha_stuck": ("gauge", "Handlers that are past their timeout and cannot be stopped."),
    "suisha_outbox_rows": ("gauge", "Messages that wait in the outbox."),
    "suisha_outbox_refused": ("gauge", "Those of them that SQS refuses."),
    "suisha_outbox_oldest_seconds": ("gauge", "How long the oldest of them has waited."),
}
_SHARED = "suisha_outbox_"
"""Every process measures the same thing under these names, so they are not added up."""


class Vitals(Struct):
    """A snapshot of one worker. Its numbers are keyed by series, as in `name{label="value"}`."""

    at: float
    is_ready: bool
    is_stopping: bool
    trouble: str
    counters: dict[str, float]
    gauges: dict[str, float]
    grace: float = 0
    """The seconds that its shutdown may take, which a supervisor cannot always know."""

    @property
    def ailment(self) -> str:
        """Why the worker is unhealthy, or "" if it is healthy."""
        silent = time.monotonic() - self.at
        return f"No progress for {silent:.0f} s." if silent > _SILENT_TOO_LONG else self.trouble


class Monitor:
    """Collects a worker's metrics. The I/O thread updates it, and any thread may read `latest`."""

    def __init__(self) -> None:
        self.latest: Vitals | None = None
        self.handled = 0
        self.shared: dict[str, float] = {}
        self.grace = 0.0
        self._runs = Counter[tuple[str, str, str]]()
        self._durations: dict[tuple[str, str], list[float]] = {}

    def count(self, queue: str, name: str, status: str, duration: float | None) -> None:
        self.handled += 1
        self._runs[queue, name, status] += 1
        if duration is not None:
            if (queue, name) not in self._durations:
                self._durations[queue, name] = [0] * (len(_BOUNDS) + 2)
            sums = self._durations[queue, name]
            sums[bisect.bisect_left(_BOUNDS, duration)] += 1
            sums[-1] += duration

    def take(self, is_ready: bool, is_stopping: bool, trouble: str, **gauges: float) -> None:
        """Take a snapshot, and keep it as `latest`."""
        named = {f"suisha_{name}": value for name, value in gauges.items()} | self.shared
        counters = dict(self._counters())
        self.latest = Vitals(
            time.monotonic(), is_ready, is_stopping, trouble, counters, named, self.grace
        )

    def _counters(self) -> Iterator[tuple[str, float]]:
        for (queue, name, status), count in self._runs.items():
            yield _series("suisha_runs_total", queue=queue, name=name, status=status), count
        for (queue, name), sums in self._durations.items():
            so_far = 0.0
            for bound, count_within in zip((*_BOUNDS, "+Inf"), sums, strict=False):
                so_far += count_within
                yield _series("suisha_run_seconds_bucket", queue=queue, name=name, le=bound), so_far
            yield _series("suisha_run_seconds_count", queue=queue, name=name), so_far
            yield _series("suisha_run_seconds_sum", queue=queue, name=name), sums[-1]


def exposition(numbers: Iterable[dict[str, float]]) -> str:
    """Add the numbers up, and return them in Prometheus's text format."""
    sums: dict[str, float] = {}
    for each in numbers:
        for series, value in each.items():
            so_far = sums.get(series, 0)
            sums[series] = max(so_far, value) if series.startswith(_SHARED) else so_far + value
    lines = []
    for name, (kind, meaning) in _KINDS.items():
        if name.startswith(_SHARED) and name not in sums:
            continue
        lines += [f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"]
        lines += [f"{series} {value}" for series, value in sums.items() if series.startswith(name)]
    return "\n".join(lines) + "\n"


def _series(metric: str, /, **labels: object) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = [f'{label}="{str(value).translate(escapes)}"' for label, value in labels.items()]
    return f"{metric}{{{','.join(pairs)}}}"
