"""Three ways to enqueue, beside the fastest peer at each. docs/performance.md has the method."""

from statistics import median

from benchmarks.environments import python
from benchmarks.measure import produce, row, table

RUNS = 5
CASES = {
    "`enqueue_many`": ("suisha", "suisha_jobs.py", 30_000, ""),
    "fanferro's `send_batch`": ("fanferro", "fanferro_jobs.py", 30_000, ""),
    "`enqueue`, one at a time": ("suisha", "suisha_jobs.py", 3000, "singly"),
    "boto3's `send_message`": ("boto3", "boto3_loop.py", 1500, ""),
    "`aenqueue`, 200 at a time": ("suisha", "suisha_jobs.py", 10_001, "together"),
}


def main() -> None:
    rounds = [
        [produce([python(home), file], count, how)[:2] for home, file, count, how in CASES.values()]
        for _ in range(RUNS)
    ]
    table("producer", "jobs/s", "requests per job")
    for name, results in zip(CASES, zip(*rounds, strict=True), strict=True):
        pace, requests = map(median, zip(*results, strict=True))
        row(name, f"{pace:,.0f}", f"{requests:.3f}")


if __name__ == "__main__":
    main()
