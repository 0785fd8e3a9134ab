"""When a schedule falls due."""

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from .errors import ConfigError


class Cron:
    """As in Debian's cron: a fixed time that the clocks skip comes at the end of the gap, and one
    that they repeat comes once. Times are Unix timestamps."""

    def __init__(self, expression: str, timezone: str | tzinfo | None) -> None:
        self.expression = expression
        try:
            self.zone = ZoneInfo(timezone) if isinstance(timezone, str) else timezone or UTC
        except (KeyError, ValueError, OSError):
            raise ConfigError(
                f'timezone={timezone!r} is not known. Try one like "Asia/Tokyo".'
            ) from None
        try:
            CronSim(expression, datetime.now(self.zone))
        except (CronSimError, AttributeError) as error:
            raise ConfigError(
                f"cron={expression!r} is not a schedule: {error}. Write minute, hour, day, month "
                'and weekday, as in "30 9 * * MON-FRI".'
            ) from None

    def next(self, after: float) -> float:
        return next(self._ticks(after), float("inf"))

    def latest(self, after: float, now: float) -> float | None:
        """It looks further and further back, so that long downtime costs few steps."""
        span, start = 2, now
        while start > after:
            start, span = max(now - span, after), span * 4
            if due := self.between(start, now):
                return due[-1]
        return None

    def between(self, after: float, until: float) -> list[float]:
        return list(itertools.takewhile(lambda tick: tick <= until, self._ticks(after)))

    def _ticks(self, after: float) -> Iterator[float]:
        ticks = CronSim(self.expression, datetime.fromtimestamp(after, self.zone))
        return (time for tick in ticks if (time := tick.timestamp()) > after)
