"""A workflow's steps, as its log shows them. Nothing here does I/O."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from .state import MAX_NAME, MAX_STEPS, Ending, Entry, Kind, load


class Fault(Exception):
    """The workflow cannot go on, and trying again would not help."""


class History:
    def __init__(self, log: Iterable[str] = ()) -> None:
        self.entries: dict[str, Entry] = {}
        self._ends = 0
        self._ended_after: dict[str, int] = {}
        self._next_signals: dict[str, int] = {}
        self._reached: set[str] = set()
        for text in log:
            self.apply(load(text, Entry))

    def apply(self, entry: Entry) -> None:
        old = self.entries.get(entry.name)
        # The note that a step is running can land after what came of that attempt.
        if (
            entry.status == "processing"
            and old
            and (old.has_ended or old.failures > entry.failures)
        ):
            return
        self.entries[entry.name] = entry
        if entry.has_ended:
            self._ended_after[entry.name] = self._ends
            self._ends += 1
        if entry.position >= 0:
            self._next_signals[entry.signal] = entry.position + 1

    def next_signal(self, name: str) -> int:
        return self._next_signals.get(name, 0)

    def order_of(self, entry: Entry) -> float:
        """Returns how many steps ended before that one."""
        return self._ended_after[entry.name] if entry.has_ended else math.inf

    def reach(self, name: str, kind: Kind) -> Entry:
        """The function has come to this step. Returns its entry, which is blank if it is new."""
        if not is_name(name):
            raise Fault(f"A step's name is 1 to {MAX_NAME} printable characters, and this is not.")
        if name in self._reached:
            raise Fault(
                "The name is used twice, and a saved result is found by its step's name. In a "
                'loop, put the counter in the name, as in f"page-{number}".'
            )
        entry = self.entries.get(name)
        if entry and entry.kind != kind:
            raise Fault(
                f"It was saved by flow.{entry.kind}, and is now flow.{kind}. Give the new step a "
                "name of its own."
            )
        if not entry and max(len(self.entries), len(self._reached)) >= MAX_STEPS:
            raise Fault(
                f"A workflow may have {MAX_STEPS:,} steps. Use flow.map for many alike, or have "
                "this workflow enqueue another that goes on."
            )
        self._reached.add(name)
        return entry or Entry(name, kind, after=self._ends)

    def running(self) -> list[str]:
        return [each.name for each in self.entries.values() if each.status == "processing"]

    def unfinished_with_children(self) -> list[Entry]:
        return [each for each in self.entries.values() if each.rounds and not each.has_ended]

    def failure(self, error: str, causes: Iterable[str]) -> Ending:
        """Returns the ending of a workflow that the failures of those steps have brought down.

        A retry runs them again, with any that failed beside them. It leaves one after whose failure
        another step has started: that may have undone the work, as a refund does.
        """
        named = [entry for name in causes if (entry := self.entries.get(name))]
        # A map that returns its jobs' failures has succeeded, but one of them may have been raised.
        failed = [e for e in named if e.status == "failed" or (e.rounds and e.failures)]
        if not failed:
            return Ending("failed", error)
        failed.sort(key=self.order_of)
        latest = max(self.entries.values(), key=lambda entry: entry.after)
        if latest.after > self.order_of(failed[-1]):
            refusal = (
                f'step "{latest.name}" has started since step "{failed[-1].name}" failed, and may '
                "have undone its work. Enqueue a new workflow."
            )
            return Ending("failed", error, refusal=refusal)
        names = {entry.name for entry in failed}
        failed = [e for e in self.entries.values() if e.status == "failed" or e.name in names]
        free = [entry for entry in failed if latest.after <= self.order_of(entry)]
        blank = {"status": "scheduled", "started": 0, "ended": 0, "until": 0, "failures": 0}
        return Ending("failed", error, tuple(replace(e, **blank, error="", trace="") for e in free))


def is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()
