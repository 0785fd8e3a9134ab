"""Runs Celery's integration tests on Celery's worker and on Suisha's, and compares the two.

It ends with 1 if Suisha's worker does not pass a test that Celery's passes. When Suisha's runs
alone, it must pass every test that is not in celery_does_not_pass.txt. When Celery's runs, its
results must agree with that list.
"""

import argparse
import signal
import sys
import time
from collections import Counter

from celerylab import POOLS, WORKERS

from . import source, verdict
from .suite import Suite

_MOST_SECOND_TRIES = 5
"""Some tests give the worker only a second or two, which it can miss while other shards run."""


def run(suite: Suite, shards: int, excused: set[str], *, quick: bool) -> dict[str, str]:
    started, folder = time.monotonic(), source.CACHE / f"{suite.worker}-{suite.pool}"
    results = suite.run(folder, shards, skip=excused if quick else ())
    again = sorted(results.keys() - verdict.passed(results) - excused)
    if 0 < len(again) <= _MOST_SECOND_TRIES:
        print("These did not pass, and get a second try alone:", *again, sep="\n  ", flush=True)
        results |= suite.run(folder / "again", 1, only=again)
    counts = Counter(results.values())
    print(
        f"{suite.worker} on {suite.pool}: of {len(results)} tests,",
        *(f"{count} {outcome}," for outcome, count in counts.most_common()),
        f"in {time.monotonic() - started:.0f} s. The logs are in {folder}",
        flush=True,
    )
    return results


def main() -> int:
    parser = argparse.ArgumentParser("python -m conformance", description=__doc__)
    parser.add_argument("--worker", choices=WORKERS, help="run this half alone")
    parser.add_argument("--pool", choices=POOLS, default=POOLS[0])
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="select tests, as in pytest")
    parser.add_argument("--shards", type=int, help="how many run at once: 8, or 1 with -k")
    options = parser.parse_args()
    if options.shards is not None and options.shards < 1:
        parser.error("--shards must be at least 1.")
    shards = options.shards or (1 if options.k else 8)
    tests, excused = source.download(), verdict.listed(options.pool)
    quick = options.worker == "suisha" and not options.k
    runs = {
        worker: run(Suite(tests, worker, options.pool, options.k), shards, excused, quick=quick)
        for worker in ([options.worker] if options.worker else WORKERS)
    }
    if "suisha" in runs:
        for name in sorted(verdict.passed(runs["suisha"]) & excused):
            print(f"Only Suisha's worker passes: {name}")
    faults = verdict.faults(runs, excused)
    print(*faults or ["Conformance passed."], sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers end too.
    sys.exit(main())
