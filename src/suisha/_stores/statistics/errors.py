"""Failed runs by kind of error. Counters say how often, and a document for each kind says what."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..._core.records import ErrorGroup
from ..._wire.envelope import moment
from .. import entries
from ..documents import Document, Put, new_version
from ..link import Link
from ..protocol import COUNTER_LIFE, Count
from ..workflows import Store
from . import periods

KIND = "error"
OTHERS = "others"
"""It stands for the kinds that a worker meets beyond the most that it tells apart."""
MOST_LISTED = 100
_SUBJECT = "errors"
_LOOKED_AT = 300
"""Finding the kind takes about 2 µs for each character, on the I/O thread."""
_MOST_KINDS = 200
"""For one worker in one hour, since errors that quote free text would each be a kind."""
_UNREADABLE = "The error's text is no longer kept, or is encrypted with a key that is not here."
_TOO_MANY = f"Other errors. A worker tells only {_MOST_KINDS} kinds apart in an hour."


class Example(Struct, frozen=True, omit_defaults=True):
    """When a kind was first and last seen, and the last job and error of that kind."""

    first: float = 0
    last: float = 0
    id: str = ""
    error: str = ""


class Tally:
    """The errors that have not been written to the store yet."""

    def __init__(self) -> None:
        self.examples: dict[str, Example] = {}
        self._counts = Counter[tuple[float, str, str]]()
        self._hour, self._kinds = 0.0, set[str]()

    def add(self, now: float, name: str, id: str, error: str) -> None:
        if self._hour != (hour := now // periods.HOUR):
            self._hour, self._kinds = hour, set()
        kind = kind_of(error)
        if kind not in self._kinds and len(self._kinds) >= _MOST_KINDS:
            kind = OTHERS
        self._kinds.add(kind)
        self._counts[now // 60, kind, name] += 1
        first = earlier.first if (earlier := self.examples.get(kind)) else now
        self.examples[kind] = Example(first, now, entries.cut(id, entries.MAX_ID), error)

    def take(self) -> Iterator[Count]:
        while self._counts:
            (minute, kind, name), amount = self._counts.popitem()
            field = f"{kind} {entries.cut(name, entries.MAX_ID)}"
            for step in (periods.MINUTE, periods.HOUR):
                counter = periods.counter(_SUBJECT, step, minute * 60)
                yield counter, field, amount, periods.life_of(step)


@functools.lru_cache(maxsize=256)
def kind_of(error: str) -> str:
    from . import kinds  # Its patterns take a while to compile, and most runs do not fail.

    return kinds.key_of(None, error[:_LOOKED_AT])


async def save(examples: Mapping[str, Example], life: int, store: Store) -> list[str]:
    """Returns the kinds that are saved. Another worker may have got to the rest in between."""
    found = await store.read_documents([(KIND, kind) for kind in examples])
    puts = []
    for (kind, new), document in zip(examples.items(), found, strict=True):
        old = _example_in(document)
        latest = old if old.last > new.last and old.error else new
        value = entries.dump(replace(latest, first=min(old.first or new.first, new.first)))
        after = document.version if document else ""
        puts.append(Put(KIND, kind, after, new_version(), value, life=min(life, COUNTER_LIFE)))
    applied = zip(examples, await store.put_documents(puts), strict=True)
    return [kind for kind, is_applied in applied if is_applied]


async def read(link: Link[Store], since: float, now: float) -> list[ErrorGroup]:
    """Returns the commonest kinds since then, the commonest first."""
    step = periods.step_at(since, now)
    times = range(periods.floor(max(since, now - COUNTER_LIFE), now), int(now) + 1, step)
    keys = [periods.counter(_SUBJECT, step, time) for time in times]
    points = defaultdict[str, list[int]](lambda: [0] * len(times))
    names = defaultdict[str, Counter[str]](Counter)
    for n, counter in enumerate(await link.ask(lambda store: store.counters(keys), insist=True)):
        for field, amount in counter.items():
            kind, _, name = field.partition(" ")
            points[kind][n] += amount
            names[kind][name] += amount
    kinds = sorted(names, key=lambda kind: (-names[kind].total(), kind))[:MOST_LISTED]
    found = await link.ask(lambda s: s.read_documents([(KIND, k) for k in kinds]), insist=True)
    return [
        _group(kind, _example_in(document), names[kind], points[kind], times)
        for kind, document in zip(kinds, found, strict=True)
    ]


def _example_in(document: Document | None) -> Example:
    return msgspec.json.decode(document.value, type=Example) if document else Example()


def _group(
    kind: str, example: Example, names: Counter[str], points: list[int], times: range
) -> ErrorGroup:
    seen = [time for time, count in zip(times, points, strict=True) if count]
    return ErrorGroup(
        kind=kind,
        error=_TOO_MANY if kind == OTHERS else example.error or _UNREADABLE,
        count=names.total(),
        jobs=dict(names.most_common()),
        first_seen=moment(example.first or seen[0]),
        last_seen=moment(max(example.last, seen[-1])),
        last_id=example.id or None,
        points=points,
        since=moment(times.start),
        step=times.step,
    )
