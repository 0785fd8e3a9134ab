"""`python -m debouncesoak [SEED] [STORE ...]`. It ends with 1 if a campaign went wrong."""

import shutil
import sys
import tempfile
from pathlib import Path

from .campaign import STORES, Campaign

BUGS = {"free_the_key_at_the_end": "not followed", "ignore_the_lease": "overlapped"}


def report(campaign: Campaign) -> bool:
    """Runs it, and returns whether it went as it must."""
    folder = Path(tempfile.mkdtemp(prefix="suisha-debounce-soak-"))
    faults, happened = campaign.run(folder)
    print(f"\n{campaign.store}, bug put in: {campaign.sabotage.replace('_', ' ') or 'none'}")
    for counts in (happened, {kind: len(found) for kind, found in faults.items()}):
        print(" ", ", ".join(f"{k} {n:,}" for k, n in counts.items()) or "no fault", flush=True)
    is_right = BUGS[campaign.sabotage] in faults if campaign.sabotage else not faults
    if is_right and all(happened.values()):
        shutil.rmtree(folder)
        return True
    print(f"  That is not as it must be: { {k: v[:5] for k, v in faults.items()} }. See {folder}")
    return False


def main(arguments: list[str]) -> int:
    seed = int(arguments.pop(0)) if arguments and arguments[0].isdigit() else 1
    if unknown := set(arguments) - set(STORES):
        sys.exit(f"There is no store {min(unknown)}. Choose from: {', '.join(STORES)}")
    campaigns = [Campaign(store, 8, seed) for store in arguments or STORES]
    campaigns += [Campaign(campaigns[0].store, 2, seed, bug) for bug in BUGS]
    results = list(map(report, campaigns))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
