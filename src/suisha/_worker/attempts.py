"""The attempt of a message that waits in place, and so cannot carry a count."""

from .held import Held

_MOST_REMEMBERED = 10_000


class Attempts:
    """Lives on the I/O thread.

    Every receive counts as an attempt, except where this process knows better.
    """

    def __init__(self) -> None:
        self._excused: dict[str, int] = {}

    def receives(self, held: Held) -> int:
        """Those that may have started it, this one included."""
        if held.behind:
            return 1
        return max(held.delivery.receive_count - self._excused.get(held.delivery.id, 0), 1)

    def current(self, held: Held) -> int:
        return self.receives(held) + held.failures

    def remember(self, held: Held, *, failed: bool) -> None:
        """It is being let go. If it comes back here, its count goes on from where it stands."""
        made = self.current(held) - (not failed)
        self._excused.pop(held.delivery.id, None)
        if excused := held.delivery.receive_count - made:
            self._excused[held.delivery.id] = excused
        if len(self._excused) > _MOST_REMEMBERED:
            del self._excused[next(iter(self._excused))]
