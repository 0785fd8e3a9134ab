"""Detects that the store has lost its broadcasts, from a few entries that it should still have."""

import time

from .link import Link
from .protocol import BROADCAST_MEMORY, Coordination

Change = tuple[int, str, float]
"""A serial number, an entry, and the seconds that it has left."""

MARKER = "marker:"
"""The prefix of an entry that means nothing and is never posted twice.

It shows a loss even if there were no other broadcasts, or if another worker has already put
everything back.
"""

_MOST = 32


class LossDetector:
    """Remembers the latest changes that were read, and the latest marker.

    An entry's serial number only rises, and the store keeps the entry for a day after it has ended.
    So if one is gone early, or has an older number, the store has gone back in time.
    """

    def __init__(self) -> None:
        self._latest: dict[str, tuple[int, float]] = {}
        self._marker: dict[str, tuple[int, float]] = {}
        """Both dicts give an entry's serial number, and a time until which the store keeps it."""

    @property
    def has_marker(self) -> bool:
        return any(time.time() < until for _, until in self._marker.values())

    def note(self, changes: list[Change]) -> None:
        now = _now(changes)
        for serial, entry, left in changes:
            if left and entry.startswith(MARKER):
                self._marker = {entry: (serial, now + left)}
        for serial, entry, left in changes[-_MOST:]:
            self._latest.pop(entry, None)
            self._latest[entry] = (
                serial,
                (now + left if left else serial / 1e6) + BROADCAST_MEMORY / 2,
            )
        for entry in list(self._latest)[:-_MOST]:
            del self._latest[entry]

    async def finds_loss(self, link: Link[Coordination], news: list[Change]) -> bool:
        now = _now(news)
        expected = {
            entry: serial
            for entry, (serial, until) in (self._latest | self._marker).items()
            if now < until
        }
        if not expected:
            return False
        found = await link.ask(lambda store: store.serials(list(expected)))
        return any(serial < seen for serial, seen in zip(found, expected.values(), strict=True))


def _now(changes: list[Change]) -> float:
    """Return the later of this host's time and the store's, which the serial numbers show."""
    return max(time.time(), changes[-1][0] / 1e6 if changes else 0)
