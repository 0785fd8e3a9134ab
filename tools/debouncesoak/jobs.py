"""The campaign's app. Run as a program, it is a caller. All note what they do, past Suisha."""

import os
import random
import sys
import time

from debouncesoak import sabotage
from suisha import App, EnqueueError, Retry, current

SEED = os.environ["SOAK_SEED"]
_KEYS_AT_ONCE, _KEY_LIFE = 12, 1.5

sabotage.apply(os.environ["SOAK_SABOTAGE"])
app = App(retry=Retry(attempts=20, delay=0.2, max_delay=1))
app.queue("default", visibility=5)


def note(*words: object) -> None:
    with open(f"notes-{os.getpid()}", "ab", buffering=0) as file:
        file.write(f"{','.join(map(str, words))},{time.monotonic()}\n".encode())


@app.job
def reindex(key: str, call: str) -> None:
    attempt, run = current().attempt, os.urandom(6).hex()
    chance = random.Random(f"{SEED} {call} {attempt}")
    note("start", key, call, run)
    time.sleep(chance.uniform(0, 0.6))
    if attempt < 3 and chance.random() < 0.2:
        note("failure", key, call, run)
        raise ConnectionError("It was meant to fail.")
    note("success", key, call, run)


def call_in_bursts(caller: str) -> None:
    """A key is soon left for good, so that no later call can make up for one that was lost."""
    chance = random.Random(f"{SEED} {caller}")
    for number in range(10**5):
        if os.path.exists("stop"):
            return
        kind = chance.randrange(_KEYS_AT_ONCE)
        key, call = f"{time.monotonic() // _KEY_LIFE:.0f}-{kind}", f"{caller}-{number}"
        terms = [{"unique_until": "start"}, {"debounce": 0.2}, {"debounce": 0.3, "debounce_max": 1}]
        note("began", key, call, "")
        try:
            reindex.using(unique=key, **terms[kind % 3]).enqueue(key, call)
        except EnqueueError:
            continue
        note("called", key, call, "")
        time.sleep(chance.uniform(0, 0.04))


if __name__ == "__main__":
    call_in_bursts(sys.argv[1])
