"""A workflow's steps, as its log shows them. Nothing here does I/O."""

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

    def unfinished_with_children(self) -> list[Entry]:
        return [each for each in self.entries.values() if each.rounds and not each.has_ended]

    def failure(self, error: str, causes: Iterable[str]) -> Ending:
        """Returns the ending of a workflow that the failures of those steps have brought down.

        A retry runs them again, except one after whose failure another step has started: that may
        have undone the work, as a refund does.
        """
        failed = [e for name in causes if (e := self.entries.get(name)) and e.status == "failed"]
        failed.sort(key=lambda entry: self._ended_after[entry.name])
        latest = max(self.entries.values(), key=lambda entry: entry.after, default=None)
        free = [e for e in failed if latest and latest.after <= self._ended_after[e.name]]
        if latest and failed and not free:
            refusal = (
                f'step "{latest.name}" has started since step "{failed[-1].name}" failed, and may '
                "have undone its work. Enqueue a new workflow."
            )
            return Ending("failed", error, refusal=refusal)
        blank = {"status": "scheduled", "started": 0, "ended": 0, "until": 0, "failures": 0}
        return Ending("failed", error, tuple(replace(e, **blank, error="", trace="") for e in free))


def is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME and name.isprintable()
