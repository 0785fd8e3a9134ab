"""`python -m storm [SEED] [redis | postgresql]`. It ends with 1 if a storm went wrong."""

import shutil
import sys
import tempfile
from pathlib import Path

from .campaign import Campaign

_LOSSES = {"lost", "steps_forgotten", "not_followed"}


def campaigns(store: str, seed: int) -> list[Campaign]:
    """In the second, the store does not wait for its replica, and the audit must find the loss."""
    return [
        Campaign(store, 540_000, 420, seed),
        Campaign(store, 30_000, 30, seed, careful=False, patience=20),
    ]


def main(seed: str = "1", *stores: str) -> int:
    status = 0
    for store in stores or ("redis", "postgresql"):
        for campaign in campaigns(store, int(seed)):
            folder = Path(tempfile.mkdtemp(prefix="suisha-storm-"))
            figures, faults = campaign.run(folder)
            print(f"\n|  | {store}{', not waiting for its replica' * (not campaign.careful)} |")
            print("| --- | --- |")
            for name, value in (figures | {k: len(v) for k, v in faults.items()}).items():
                shown = value if isinstance(value, str) else f"{value:,}"
                print(f"| {name} | {shown} |", flush=True)
            if faults if campaign.careful else _LOSSES.isdisjoint(faults):
                status, examples = 1, {kind: found[:5] for kind, found in faults.items()}
                print(f"It found {examples or 'no fault'}. See {folder}", flush=True)
            else:
                shutil.rmtree(folder)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
