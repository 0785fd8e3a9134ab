"""`python -m fuzz [SECONDS] [SEED] [TARGET]...`. It ends with 1 if any input was mishandled."""

import sys

from .run import TARGETS, run


def main(seconds: str = "120", seed: str = "1", *names: str) -> int:
    print("| what is parsed | inputs | gave a value | slowest, CPU s | peak MB |")
    print("| --- " * 5 + "|")
    status = 0
    for name in names or TARGETS:
        tally = run(name, int(seed), seconds=float(seconds))
        cells = f"{tally.inputs:,} | {tally.values:,} | {tally.slowest:.2f} | {tally.megabytes:.0f}"
        print(f"| {name.replace('_', ' ')} | {cells} |", flush=True)
        for failure in tally.failures.values():
            status = 1
            print(failure, flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
