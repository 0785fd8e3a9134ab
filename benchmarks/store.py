"""What the store costs a worker. docs/performance.md has the method."""

from statistics import median

from benchmarks.environments import python
from benchmarks.measure import Batch, Result, produce, suisha_worker, work_through
from redislab import Redis

JOBS, RUNS = 100_000, 7


def work(case: str, jobs: Batch) -> Result:
    with Redis() as redis:
        if case == "Redis, down":
            redis.stop()
        store = "none" if case == "none" else redis.url
        variables = {"HANDLER": "async", "SECONDS": "0", "SUISHA_STORE": store}
        result = work_through(jobs.entries, suisha_worker("suisha_jobs", 10), variables, 0)
        if case == "Redis" and (recorded := redis.client.dbsize()) < JOBS * 0.95:
            raise SystemExit(f"Only {recorded:,} records were written.")
    return result


def main() -> None:
    cases = ("none", "Redis", "Redis, down")
    jobs = produce([python("suisha"), "suisha_jobs.py"], JOBS)
    rounds = [[work(case, jobs) for case in cases] for _ in range(RUNS)]
    print("| store | jobs/s | of no store | CPU µs per job | MB |\n" + "| --- " * 5 + "|")
    for case, results in zip(cases, zip(*rounds, strict=True), strict=True):
        pace, cpu, _, megabytes = map(median, zip(*results, strict=True))
        pairs = zip(results, rounds, strict=True)
        share = median(each.jobs_per_second / bare.jobs_per_second for each, (bare, *_) in pairs)
        print(f"| {case} | {pace:,.0f} | {share:.0%} | {cpu:.0f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
