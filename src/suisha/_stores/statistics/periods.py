"""The periods for which figures and errors are counted. Each period has a counter of its own."""

from collections.abc import Iterator

from ..protocol import COUNTER_LIFE

MINUTE, HOUR = 60, 3600
STEPS = (6 * HOUR, HOUR, 10 * MINUTE, MINUTE)
FINE_LIFE = 3 * HOUR
"""How long the periods that are shorter than an hour are kept."""


def life_of(step: int) -> int:
    return COUNTER_LIFE if step >= HOUR else FINE_LIFE + HOUR


def counter(subject: str, step: int, time: float) -> str:
    return f"{subject}:{step}:{int(time // step * step)}"


def step_at(time: float, now: float) -> int:
    """Returns the shortest period that is still kept for that time."""
    return MINUTE if time > now - FINE_LIFE else HOUR


def floor(time: float, now: float) -> int:
    return int(time // step_at(time, now) * step_at(time, now))


def covering(since: float, until: float | None, now: float) -> Iterator[tuple[int, int]]:
    """Yields the fewest periods, as a step and a start, that make up the range.

    Both ends are rounded down, so that two ranges which meet share no period.
    """
    time = floor(max(since, now - COUNTER_LIFE), now)
    is_open = until is None or until > now
    end = now + MINUTE if until is None or until > now else floor(until, now)
    while time < end:
        steps = [step for step in STEPS if time % step == 0]
        step = next(step for step in steps if is_open or time + step <= end)
        yield step, time
        time += step
