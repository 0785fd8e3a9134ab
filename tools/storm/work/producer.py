"""Sends every kind of work but Celery's. One producer has a key, and so encrypts what it sends."""

import os
import random
import time
from functools import partial
from uuid import UUID

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from soak import kinds, notes
from soak.sending import send_and_note
from suisha import EnqueueError, StoreError, SuishaError

from ..terms import SKEW
from . import jobs, lanes, workflows
from .app import app, engine
from .lanes import Lane

_IS_ENCRYPTED = "SUISHA_ENCRYPT" in os.environ
_LONGEST_DELAY = float(os.environ["STORM_LONGEST_DELAY"])
_AFTER_AN_ERROR = 0.5


def send_jobs(numbers: range, chance: random.Random) -> None:
    calls, facts = [], []
    for number in numbers:
        kind = kinds.choose(chance)
        delay = _delay(chance)
        if kind == "doomed":
            calls.append(jobs.broken.using(delay=delay).prepare(number, notes.now() + 3))
        else:
            [job] = chance.choices([jobs.plain, jobs.awaited, jobs.guarded], [10, 10, 1])
            calls.append(job.using(delay=delay).prepare(number, kind))
        facts.append((number, "", notes.now() + delay - SKEW, kind))
    send_and_note(partial(app.enqueue_many, calls), facts)


def _delay(chance: random.Random) -> float:
    """A few outlast an old worker's patience, and so are dead-lettered before they are due."""
    [longest] = chance.choices([0, 8, _LONGEST_DELAY], [950, 47, 3])
    return chance.uniform(0, longest)


def send_ordered(numbers: range, chance: random.Random) -> None:
    drawn = [(n, f"g{chance.randrange(500)}", kinds.choose(chance, "snoozing")) for n in numbers]
    calls = [jobs.ordered.using(group=group).prepare(n, kind) for n, group, kind in drawn]
    facts = [(n, group, 0.0, f"{kind} in place") for n, group, kind in drawn]
    send_and_note(partial(app.enqueue_many, calls), facts)


def send_events(numbers: range, chance: random.Random) -> None:
    events = [kinds.Event(number, kinds.choose(chance, "snoozing")) for number in numbers]
    facts = [(event.number, "", 0.0, f"{event.kind} in place") for event in events]
    send_and_note(partial(jobs.events.send_many, events), facts)


def send_limited(numbers: range, chance: random.Random) -> None:
    calls = [jobs.limited.prepare(number) for number in numbers]
    send_and_note(partial(app.enqueue_many, calls), [(n, "", 0.0, "limited") for n in numbers])


def commit(numbers: range, chance: random.Random) -> None:
    """The table `truth` shows which of them were committed."""
    try:
        with engine.connect() as connection:
            for number in numbers:
                is_ordered = number % 2 and not _IS_ENCRYPTED
                group = f"t{chance.randrange(50)}" if is_ordered else None
                kind = "outbox in place" if group else "outbox"
                notes.write("offered", number, group or "", kind=kind)
                job = jobs.ordered if group else jobs.plain
                job.using(transaction=connection, group=group).enqueue(number, "quick")
            connection.execute(text("INSERT INTO truth SELECT unnest(:all)"), {"all": [*numbers]})
            if chance.random() < 0.95:
                connection.commit()
    except (DBAPIError, EnqueueError):
        time.sleep(_AFTER_AN_ERROR)


def call_in_a_burst(numbers: range, chance: random.Random) -> None:
    """The key is never used again, so no later call can make up for one that was lost."""
    key = f"k{numbers[0]}"
    terms = chance.choice([{"unique_until": "start"}, {"debounce": 0.2, "debounce_max": 1}])
    for number in numbers:
        began = notes.now()
        try:
            jobs.reindex.using(unique=key, **terms).enqueue(number, key)
        except SuishaError:
            return time.sleep(_AFTER_AN_ERROR)
        notes.write("called", number, key, due=began)
        time.sleep(chance.uniform(0, 0.02))
    return None


def start_workflows(numbers: range, chance: random.Random) -> None:
    """One that waits for a signal counts as confirmed once that is sent too."""
    waiting = {}
    for number in numbers:
        [kind] = chance.choices(list(workflows.KINDS), list(workflows.KINDS.values()))
        if kind == "signalled" and not _IS_ENCRYPTED:  # Workers encrypt every workflow's state.
            kind = "plain"
        due = notes.now() + chance.uniform(0, 6)
        confirm = partial(notes.write, "confirmed", number, due=due - SKEW, kind="workflow")
        while not (handle := _enqueue(number, kind, due)):
            time.sleep(_AFTER_AN_ERROR)
        if kind == "signalled":
            waiting[number] = handle, confirm
        else:
            confirm()
    time.sleep(chance.uniform(0, 0.3))
    for number, (handle, confirm) in waiting.items():
        while not _signal(handle, number):
            time.sleep(_AFTER_AN_ERROR)
        confirm()


def _enqueue(number: int, kind: str, due: float):
    """The id makes it safe to try again."""
    try:
        return workflows.order.using(id=UUID(int=number)).enqueue(number, kind, due)
    except SuishaError:
        return None


def _signal(handle, number: int) -> bool:
    try:
        handle.signal(workflows.approved, number, id="only")
    except StoreError:
        return False
    except SuishaError as error:  # An earlier try has ended it, or else the audit finds it lost.
        print(error, flush=True)
    return True


if __name__ == "__main__":
    # A call waits through every retry and outage, so the kinds that need the store have several.
    common = [
        *[Lane(send_jobs, share=0.18, size=200)] * 2,
        Lane(commit, share=0.03, size=10),
        *[Lane(call_in_a_burst, share=0.002, size=5)] * 3,
        *[Lane(start_workflows, share=0.0018, size=5)] * 6,
    ]
    # An old worker would hold up the whole FIFO group of an encrypted job.
    in_plain = [
        Lane(send_ordered, share=0.08, size=100),
        Lane(send_events, share=0.1, size=100),
        Lane(send_limited, share=0.005, size=10),
    ]
    lanes.run(common if _IS_ENCRYPTED else common + in_plain)
