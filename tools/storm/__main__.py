"""`python -m storm [SEED] [redis | postgresql]`. It ends with 1 if a storm went wrong."""

import shutil
import sys
import tempfile
from pathlib import Path

from .audit import Verdict
from .campaign import Campaign

_MESSAGES = {"redis": 700_000, "postgresql": 360_000}
_LEAST = {
    "redis": {
        "confirmed, in all": 660_000,
        "workflows": 13_500,
        "dead letters after the rollback": 1,
    },
    "postgresql": {"confirmed, in all": 340_000, "workflows": 6500},
}
"""Together they are a million messages and 20,000 workflows."""


def campaigns(store: str, seed: int) -> list[Campaign]:
    """In the second, the store does not wait for its replica, and the audit must find the loss."""
    return [
        Campaign(store, _MESSAGES[store], 400, seed),
        Campaign(store, 20_000, 25, seed, careful=False, patience=75),
    ]


def objections(campaign: Campaign, verdict: Verdict) -> dict[str, object]:
    figures, faults = verdict
    if not campaign.careful:
        has_lost = "steps_forgotten" in faults or ("lost" in faults and "stuck" not in faults)
        return {} if has_lost else {"the loss was not found": list(faults)}
    least = _LEAST[campaign.store]
    too_few = {name: figures[name] for name in least if figures[name] < least[name]}
    unwatched = {} if "store megabytes" in figures else {"growth": "too few samples"}
    return too_few | unwatched | {kind: found[:5] for kind, found in faults.items()}


def main(seed: str = "1", *stores: str) -> int:
    status = 0
    for store in stores or _MESSAGES:
        for campaign in campaigns(store, int(seed)):
            folder = Path(tempfile.mkdtemp(prefix="suisha-storm-"))
            figures, faults = verdict = campaign.run(folder)
            print(f"\n|  | {store}{', not waiting for its replica' * (not campaign.careful)} |")
            print("| --- | --- |")
            for name, value in (figures | {k: len(v) for k, v in faults.items()}).items():
                shown = value if isinstance(value, str) else f"{value:,}"
                print(f"| {name} | {shown} |", flush=True)
            if wrong := objections(campaign, verdict):
                status = 1
                print(f"It went wrong: {wrong}. See {folder}", flush=True)
            else:
                shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
