"""`suisha worker`, of either release, on a clock that is off by the seconds in its argument."""

import runpy
import sys
import time

from soak.notes import now

from ..terms import PATIENCE


def main(release: str, skew: str) -> None:
    offset = float(skew)
    time.time = lambda: now() + offset
    if release == "old":
        from suisha._core import outcomes

        outcomes.DEPLOY_PATIENCE = PATIENCE
    module = "jobs" if release == "old" else "app"
    sys.argv[1:] = "worker", f"{__package__}.{module}:app", "--concurrency", "60", "--grace", "6"
    runpy.run_module("suisha", run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
