"""`python -m flowsim [FIRST_SEED] [COUNT]` simulates that many seeds, and then each planted bug."""

import multiprocessing
import sys
from collections import Counter

from flowsim.sabotage import BUGS
from flowsim.simulation import simulate

_PART = 1000
_SEEDS_FOR_A_BUG = 2000


def _part(seeds: range) -> tuple[Counter[str], list[str]]:
    faults, violations = Counter[str](), []
    for seed, its_faults, violation in simulate(seeds):
        faults.update(its_faults)
        violations += [f"Seed {seed}, after {its_faults}: {violation}"] * bool(violation)
    return faults, violations


def main(first: int = 1, count: int = 100_000) -> None:
    seeds, faults, violations = range(first, first + count), Counter[str](), []
    with multiprocessing.Pool() as pool:
        for some, broken in pool.imap(
            _part, [seeds[n : n + _PART] for n in range(0, count, _PART)]
        ):
            faults += some
            violations += broken
    print(
        f"{count:,} seeds from {first}: {len(violations)} broke a guarantee.",
        *violations[:20],
        sep="\n",
    )
    print(", ".join(f"{number:,} x {fault}" for fault, number in faults.most_common()))
    is_sound = not violations
    for name, bug in BUGS.items():
        with bug():
            caught = _part(range(first, first + min(count, _SEEDS_FOR_A_BUG)))[1]
        print(f"With {name}, {len(caught)} of {min(count, _SEEDS_FOR_A_BUG):,} fail.", *caught[:1])
        is_sound &= bool(caught)
    sys.exit(not is_sound)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
