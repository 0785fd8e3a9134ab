"""Each dashboard page over a million records, and what its figures cost a worker.

docs/performance.md has the method. Arguments narrow it to the stores named, "worker" or "counting".
"""

import contextlib
import logging
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from statistics import median

from benchmarks import records
from benchmarks.environments import python
from benchmarks.measure import produce, row, suisha_worker, table, work_through
from loopback import free_port
from postgreslab import Postgres
from redislab import Redis
from suisha import App, Flow, Reject
from suisha._cli import web
from suisha._core import io
from suisha.web import Token, dashboard

TOKEN, RUNS, ROUNDS, CHILDREN = "benchmark-token", 21, 15, 100_000
STORES = ("Redis", "PostgreSQL", "SQLite")
BOOK = "00000000-0000-4000-8000-000000000000"
SEARCH = "/jobs?q=absent"
PAGES = {
    "overview": "/",
    "jobs": "/jobs",
    "jobs of one status and name": "/jobs?status=failed&name=job_2",
    "jobs of the last hour, which are half": "/jobs?last=1h",
    "a job that waits": f"/jobs/{records.id_of(70)}",
    "a workflow with a map of 100,000": f"/jobs/{BOOK}",
    "workflows": "/workflows",
    "errors": "/errors",
    "errors of a week": "/errors?range=week",
    "by name": "/figures",
    "by name, for a day": "/figures?range=day",
    "queues": "/queues",
    "dead letters": "/dead",
    "workers": "/workers",
    "schedules": "/schedules",
    "a search, while it runs": SEARCH,
}
_opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(url: str) -> tuple[float, str]:
    request = urllib.request.Request(url, headers={"authorization": f"Bearer {TOKEN}"})
    began = time.perf_counter()
    page = _opener.open(request).read().decode()
    if "banner failed" in page:
        raise SystemExit(f"{url} could not read everything.")
    return (time.perf_counter() - began) * 1000, page


@contextlib.contextmanager
def store_url(store: str, folder: str) -> Iterator[str]:
    if store == "SQLite":
        yield f"local:{folder}"
        return
    with Redis() if store == "Redis" else Postgres(free_port(), quiet=True) as server:
        yield server.url


def filled(folder: str, store: str) -> App:
    """The map is really run, until all but a few of its jobs have ended. One in 100 fails."""
    app = App(broker=f"local:{folder}", store=store, max_records=records.RECORDS)

    @app.job(name="page")
    async def page(number: int) -> None:
        if not number % 100:
            raise Reject(f"Page {number + 1000} is blank.")

    @app.workflow(name="book")
    def book(flow: Flow) -> None:
        flow.map("pages", (page.prepare(number) for number in range(CHILDREN)))

    book.using(id=BOOK).enqueue()
    app.drain(concurrency=200, budget=900, max_messages=CHILDREN - 1000)
    for number in range(60):
        app.admin.schedule(f"customer {number}", page.prepare(number), every=3600)
    records.add_records(app)
    records.add_figures(app)
    if (kept := sum(app.admin.counts().values())) < records.RECORDS + CHILDREN:
        raise SystemExit(f"The store kept {kept:,} records.")
    return app


def column(store: str) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, store_url(store, folder) as location:
        app, listener = filled(folder, location), web.listen("127.0.0.1", 0)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with listener, web.on_thread(dashboard(app, auth=Token(TOKEN)), listener):
            times = []
            for path in PAGES.values():
                began = time.perf_counter()
                times.append(median(get(url + path)[0] for _ in range(RUNS)))
            while "Searched all" not in get(url + SEARCH)[1]:
                time.sleep(0.4)
            times.append(time.perf_counter() - began)
        app.close()
    return [f"{each:.0f}" for each in times]


def pages(stores: list[str]) -> None:
    columns = [column(store) for store in stores]
    table("page", *stores)
    names = [*PAGES, "that whole search, in seconds"]
    for name, *cells in zip(names, *columns, strict=True):
        row(name, *cells)


def worker() -> None:
    """No-op jobs are the worst case. The two sides take turns, and each goes first as often."""
    jobs = produce([python("suisha"), "suisha_jobs.py"], 60_000)

    def cpu(module: str) -> float:
        with Redis() as redis:
            variables = {"HANDLER": "async", "SUISHA_STORE": redis.url}
            result = work_through(jobs.entries, suisha_worker(module, 10), variables, 0)
            if bool(redis.client.keys("*counter:figures:*")) != (module == "suisha_jobs"):
                raise SystemExit(f"{module} is wrong about whether it keeps figures.")
        return result.cpu_microseconds

    sides = ["suisha_jobs", "suisha_no_figures"]
    rounds = [{side: cpu(side) for side in sides[:: (-1) ** n]} for n in range(ROUNDS)]
    ratios = sorted(each[sides[0]] / each[sides[1]] for each in rounds)
    table("CPU µs per no-op job", "best", "median")
    for label, side in zip(("with figures", "without"), sides, strict=True):
        times = [each[side] for each in rounds]
        row(label, f"{min(times):.1f}", f"{median(times):.1f}")
    print(f"\nThe median ratio is {median(ratios):.3f}, of {ratios[0]:.2f} to {ratios[-1]:.2f}.")


def counting() -> None:
    """The rounds above vary by more than the difference, so this times the work itself."""
    with Redis() as redis:
        app = App(broker="local:unused", store=redis.url)
        statistics, runs = app._wiring.storage("").statistics, 30_000

        async def one_period() -> float:
            began = time.thread_time()
            for run in range(runs):
                statistics.add_run(time.time(), "notify", "success", run / 10_000, run / 10**7)
            await statistics.flush()
            return (time.thread_time() - began) / runs * 1e6

        cost = median(io.run(one_period()) for _ in range(9))
        print(f"Counting and writing take {cost:.2f} µs a run.")
        app.close()


def main() -> None:
    logging.getLogger("suisha").setLevel(logging.CRITICAL)
    chosen = sys.argv[1:] or [*STORES, "worker", "counting"]
    if stores := [store for store in STORES if store in chosen]:
        pages(stores)
    if "worker" in chosen:
        worker()
    if "counting" in chosen:
        counting()


if __name__ == "__main__":
    main()
