"""Works out when a cron schedule is due."""

import heapq
import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from . import crontab
from .errors import ConfigError

_DAY = 86_400


class Cron:
    """A cron schedule in a time zone. Times are Unix timestamps.

    Clock changes are treated as in Debian's cron. A fixed time that the clocks skip is due at the
    end of the gap, and one that they repeat is due once.

    cronsim is used only to find the minutes on the wall clock. Given a zone, it would treat six
    fields differently from five, and miss ticks where the clocks change by half an hour.
    """

    def __init__(self, expression: str, timezone: str | tzinfo | None) -> None:
        self.expression = expression
        try:
            self.zone = ZoneInfo(timezone) if isinstance(timezone, str) else timezone or UTC
        except (KeyError, ValueError, OSError):
            raise ConfigError(
                f'timezone={timezone!r:.200} is not known. Try one like "Asia/Tokyo".'
            ) from None
        try:
            fields = crontab.fields_of(expression)
            self._seconds = sorted(CronSim(" ".join(fields), datetime.now(UTC)).seconds)
        except (CronSimError, ValueError) as error:
            raise ConfigError(
                f"cron={expression!r:.200} is not a schedule: {error}. Write minute, hour, day, "
                'month and weekday, as in "30 9 * * MON-FRI".'
            ) from None
        self._without_seconds = " ".join(fields[1:])
        self._is_fixed = not (fields[1].startswith("*") or fields[2].startswith("*"))

    def is_tick(self, time: float) -> bool:
        return self.next(time - 1) == time

    def next(self, after: float) -> float:
        return next(self._ticks(after), float("inf"))

    def latest(self, after: float, now: float) -> float | None:
        """Return the last tick later than `after` and no later than `now`, or None.

        It looks back in growing spans, so that a long downtime costs few steps.
        """
        span, start = 2, now
        while start > after:
            start, span = max(now - span, after), span * 4
            if due := self.between(start, now):
                return due[-1]
        return None

    def between(self, after: float, until: float) -> list[float]:
        """Return every tick later than `after` and no later than `until`."""
        return list(itertools.takewhile(lambda tick: tick <= until, self._ticks(after)))

    def _ticks(self, after: float) -> Iterator[float]:
        start = after - 60  # The minute that is under way may have seconds left.
        passes = [self._minutes(start, 0), *([] if self._is_fixed else [self._minutes(start, -1)])]
        minutes = (minute for minute, _ in itertools.groupby(heapq.merge(*passes)))
        return (tick for m in minutes for second in self._seconds if (tick := m + second) > after)

    def _minutes(self, start: float, which: int) -> Iterator[float]:
        """Yield the matching minutes in order, from `start` or earlier.

        If the clocks repeat a minute, `which` picks the first (0) or the last (-1).
        """
        # If the clocks are about to go back, times that have passed will come again.
        offset = min(self._offset(start), self._offset(start + _DAY))
        for match in CronSim(self._without_seconds, datetime.fromtimestamp(start + offset, UTC)):
            wall = match.timestamp()
            while not (times := self._times_showing(wall)) and self._is_fixed:
                wall += 60
            if times:
                yield times[which]

    def _times_showing(self, wall: float) -> list[float]:
        """Return the times, up to two, when the zone's clocks show what UTC's show at `wall`."""
        offsets = {self._offset(wall - _DAY), self._offset(wall + _DAY)}
        return sorted(wall - offset for offset in offsets if self._offset(wall - offset) == offset)

    def _offset(self, time: float) -> float:
        offset = datetime.fromtimestamp(time, self.zone).utcoffset()
        return offset.total_seconds() if offset else 0
