"""`suisha worker`, of either release, on a clock that is off by the seconds in its argument."""

import gc
import runpy
import sys
import threading
import time

from soak.notes import now

from ..terms import PATIENCE


def collect_garbage() -> None:
    """Celery's publisher drops a boto3 session of 5 MB after each error, and Python may take
    minutes to collect it. That would hide whether the worker's memory grows."""
    while True:
        time.sleep(10)
        gc.collect()


def main(release: str, skew: str) -> None:
    offset = float(skew)
    time.time = lambda: now() + offset
    if release == "old":
        from suisha._core import outcomes

        outcomes.DEPLOY_PATIENCE = PATIENCE
    if not offset:  # It is the steady worker.
        threading.Thread(target=collect_garbage, daemon=True).start()
    module = "jobs" if release == "old" else "app"
    sys.argv[1:] = "worker", f"{__package__}.{module}:app", "--concurrency", "60", "--grace", "6"
    runpy.run_module("suisha", run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
