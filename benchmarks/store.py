"""What the store costs a worker. docs/performance.md has the method."""

from statistics import median

from benchmarks.measure import Result, job, work_through
from redislab import Redis

JOBS, RUNS = 100_000, 7
COMMAND = ["-m", "suisha", "worker", "suisha_jobs:app"]


def work(case: str) -> Result:
    with Redis() as redis:
        if case == "Redis, down":
            redis.stop()
        store = "none" if case == "none" else redis.url
        variables = {"HANDLER": "async", "SECONDS": "0", "SUISHA_STORE": store}
        result = work_through(map(job, range(JOBS)), COMMAND, variables, 0)
        if case == "Redis" and (recorded := redis.client.dbsize()) < JOBS * 0.95:
            raise SystemExit(f"Only {recorded:,} records were written.")
    return result


def main() -> None:
    cases = ("none", "Redis", "Redis, down")
    rounds = [[work(case) for case in cases] for _ in range(RUNS)]
    print("| store | jobs/s | of no store | CPU µs per job | MB |\n" + "| --- " * 5 + "|")
    for case, results in zip(cases, zip(*rounds, strict=True), strict=True):
        pace, cpu, _, megabytes = map(median, zip(*results, strict=True))
        pairs = zip(results, rounds, strict=True)
        share = median(each.jobs_per_second / bare.jobs_per_second for each, (bare, *_) in pairs)
        print(f"| {case} | {pace:,.0f} | {share:.0%} | {cpu:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
