"""The mixed fleet of `make soak`, with an optional seed. It ends with 1 on a fault."""

import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from .campaign import Campaign


def campaigns(seed: int) -> list[tuple[Campaign, str | None]]:
    """Each with the fault that it must find, if any."""
    return [
        (Campaign(10_000, 100, seed=seed), None),
        (Campaign(1500, 20, "threads", seed=seed), None),
        (Campaign(1500, 20, seed=seed, sabotage="delete_before_run"), "lost by suisha"),
    ]


def report(campaign: Campaign, expected: str | None) -> bool:
    folder, started = Path(tempfile.mkdtemp(prefix="suisha-fleet-")), time.monotonic()
    verdict, events = campaign.run(folder)
    print(
        f"{campaign.tasks:,} tasks on {campaign.pool}, with {campaign.sabotage or 'no bug'} put in:"
        f" {verdict.steps:,} steps, {verdict.repeats:,} repeats, {len(verdict.cut_off):,} cut off"
        f" by a loss, {time.monotonic() - started:.0f} s"
    )
    for name, counts in events.items():
        lost = Counter(verdict.lost[name].values())
        figures = [f"ran {verdict.runs[name]:,}", f"lost {lost.total():,}"]
        figures += [f"{kind} lost {count:,}" for kind, count in lost.items()]
        figures += [f"{event} {count}" for event, count in counts.items()]
        print(f"  {name}: {', '.join(figures)}", flush=True)
    faults = verdict.faults()
    if expected not in faults if expected else faults:
        print(f"Expected {expected or 'no fault'}, and found {faults!s:.1000}. See {folder}")
        return False
    shutil.rmtree(folder)
    return True


def main(seed: int = 1) -> int:
    went_well = [report(*each) for each in campaigns(seed)]
    return 0 if all(went_well) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the workers end too.
    sys.exit(main(*map(int, sys.argv[1:])))
