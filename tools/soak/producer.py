"""Sends its share of the jobs at a steady pace, and notes each one that Suisha confirmed."""

import random
import sys
import time
from functools import partial

from . import jobs, kinds
from .sending import send_and_note

_ROUND = 200
_GROUPS = 40


def send_round(numbers: range, name: str, longest_delay: int, chance: random.Random) -> None:
    """Seven in ten are standard jobs, two are FIFO jobs, and one is a plain message."""
    calls, facts, events = [], [], []
    for number in numbers:
        kind = kinds.choose(chance)
        in_place = "quick" if kind == "snoozing" else kind
        if number % 10 == 0:
            events.append(kinds.Event(number, in_place))
        elif number % 10 <= 2:
            group = f"{name}-{chance.randrange(_GROUPS)}"
            calls.append(jobs.ordered.using(group=group).prepare(number, in_place))
            facts.append((number, group, 0.0, f"{in_place} in place"))
        else:
            [job] = chance.choices([jobs.plain, jobs.awaited, jobs.guarded], [9, 9, 2])
            delay = chance.uniform(0.1, longest_delay) if chance.random() < 0.1 else 0
            calls.append(job.using(delay=delay).prepare(number, kind))
            facts.append((number, "", time.time() + delay, kind))
    send_and_note(partial(jobs.app.enqueue_many, calls), facts)
    facts = [(event.number, "", 0.0, f"{event.kind} in place") for event in events]
    send_and_note(partial(jobs.events.send_many, events), facts)


def main(seed: int, first: int, count: int, seconds: float, longest_delay: int) -> None:
    chance, began = random.Random(f"{seed}:{first}"), time.monotonic()
    for done in range(0, count, _ROUND):
        time.sleep(max(began + seconds * done / count - time.monotonic(), 0))
        send_round(
            range(first + done, first + min(done + _ROUND, count)),
            f"p{first}",
            longest_delay,
            chance,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
