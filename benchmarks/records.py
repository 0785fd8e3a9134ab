"""A store that holds many records, written as a worker would write them."""

import time

from suisha import App
from suisha._core import io
from suisha._stores import entries
from suisha._stores.protocol import Update

SIZES = (10_000, 1_000_000)


def id_of(number: int) -> str:
    return f"{number:036}"


def grow(app: App, began: int, numbers: range) -> None:
    """Record `n` changed `n` microseconds after `began`. Five jobs succeed and fail equally."""
    store = app._wiring.storage("").link.store
    buckets = [entries.bucket(s, "default", n) for s in ("success", "failed") for n in "abcde"]
    head = entries.dump(entries.Head(time.time(), '{"user_id":7}'))
    for start in numbers[::1000]:
        updates = [
            Update(id_of(n), buckets[n % 10], 1, began + n, 86_400, head)
            for n in range(start, start + 1000)
        ]
        io.run(store.write(updates, []))
