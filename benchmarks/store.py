"""What the store costs a worker, and what a page costs. docs/performance.md has the method."""

import itertools
import tempfile
import time
from statistics import median

from benchmarks.measure import Result, job, work_through
from redislab import Redis
from suisha import App
from suisha._core import io
from suisha._stores import entries
from suisha._stores.protocol import Update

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


def page_times(url: str) -> list[float]:
    app = App(broker="local", store=url)
    store, now, times = app._wiring.storage("").link.store, entries.microseconds(time.time()), []
    buckets = [entries.bucket(s, "default", n) for s in ("success", "failed") for n in "abcde"]
    head = entries.dump(entries.Head(time.time(), '{"user_id":7}'))
    for first, last in itertools.pairwise((0, 10_000, 1_000_000)):
        for start in range(first, last, 1000):
            numbers = range(start, start + 1000)
            updates = [
                Update(f"{n:036}", buckets[n % 10], 1, now + n, 86_400, head) for n in numbers
            ]
            io.run(store.write(updates, []))
        samples = []
        for _ in range(51):
            began = time.perf_counter()
            page = app.admin.jobs(status="failed", after=f"{now + last // 2}:")
            samples.append(time.perf_counter() - began)
        if len(page) != 50:
            raise SystemExit("The page is not full.")
        times.append(median(samples) * 1000)
    app.close()
    return times


def main() -> None:
    cases = ("none", "Redis", "Redis, down")
    rounds = [[work(case) for case in cases] for _ in range(RUNS)]
    print("| store | jobs/s | of no store | CPU µs per job | MB |\n" + "| --- " * 5 + "|")
    for case, results in zip(cases, zip(*rounds, strict=True), strict=True):
        pace, cpu, _, megabytes = map(median, zip(*results, strict=True))
        pairs = zip(results, rounds, strict=True)
        share = median(each.jobs_per_second / bare.jobs_per_second for each, (bare, *_) in pairs)
        print(f"| {case} | {pace:,.0f} | {share:.0%} | {cpu:.0f} | {megabytes:.0f} |", flush=True)
    print("\n| store | ms at 10,000 records | ms at 1,000,000 |\n" + "| --- " * 3 + "|")
    with Redis() as redis, tempfile.TemporaryDirectory() as folder:
        for name, url in {"Redis": redis.url, "SQLite": f"local:{folder}"}.items():
            print("| {} | {:.1f} | {:.1f} |".format(name, *page_times(url)))


if __name__ == "__main__":
    main()
