"""`python -m outboxsoak [SEED] [DATABASE ...]`. It ends with 1 if a campaign went wrong."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .campaign import Campaign
from .databases import SERVERS


def campaigns(seed: int, database: str) -> Iterator[tuple[Campaign, str | None]]:
    """Each with the fault that it must find, if any."""
    yield Campaign(database, 20_000, 60, seed), None
    for bug, fault in {
        "delete_before_sending": "lost",
        # SQLite commits ids in order, so a cursor passes over nothing there.
        "follow_a_cursor": None if database == "sqlite" else "stuck",
        "ignore_earlier_rows": "out_of_order",
    }.items():
        yield Campaign(database, 1000, 6, seed, bug, lease=3), fault


def report(campaign: Campaign, expected: str | None) -> bool:
    """Runs it, and returns whether it went as it must."""
    folder, began = Path(tempfile.mkdtemp(prefix="suisha-outbox-soak-")), time.monotonic()
    verdict, happened = campaign.run(folder)
    bug = campaign.sabotage.replace("_", " ") or "none"
    print(f"\n{campaign.database}, bug put in: {bug}, {time.monotonic() - began:.0f} s")
    found = {kind: len(n) if isinstance(n, list) else n for kind, n in vars(verdict).items()}
    for title, counts in {"happened": happened, "messages": found}.items():
        cells = [f"{kind.replace('_', ' ')} {count:,}" for kind, count in counts.items()]
        print(f"  {title}: {', '.join(cells)}", flush=True)
    faults, missing = verdict.faults(), campaign.missing(happened)
    if missing:
        print(f"  These never happened: {', '.join(missing)}. See {folder}")
    elif expected not in faults if expected else faults:
        examples = {kind: numbers[:5] for kind, numbers in faults.items()}
        print(f"  Expected {expected or 'no fault'}, and found {examples}. See {folder}")
    else:
        shutil.rmtree(folder)
        return True
    return False


def main(arguments: list[str]) -> int:
    seed = int(arguments.pop(0)) if arguments and arguments[0].isdigit() else 1
    if unknown := set(arguments) - set(SERVERS):
        sys.exit(f"There is no database {min(unknown)}. Choose from: {', '.join(SERVERS)}")
    results = [report(*each) for name in arguments or SERVERS for each in campaigns(seed, name)]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
