"""Each dashboard page over few records and over many. docs/performance.md has the method."""

import itertools
import tempfile
import time
import urllib.request
from statistics import median

from benchmarks.records import SIZES, grow, id_of
from redislab import Redis
from suisha import App
from suisha._cli import web
from suisha._stores import entries
from suisha.web import Token, dashboard

TOKEN, RUNS = "benchmark-token", 21
PAGES = {
    "overview": "/",
    "jobs": "/jobs",
    "jobs, filtered": "/jobs?status=failed&name=b",
    "jobs, text that is not there": "/jobs?q=absent",
    "job": f"/jobs/{id_of(7)}",
    "queues": "/queues",
    "dead letters": "/dead",
    "workers": "/workers",
    "schedules": "/schedules",
}


def milliseconds(url: str) -> float:
    request = urllib.request.Request(url, headers={"authorization": f"Bearer {TOKEN}"})
    opener, samples = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    for _ in range(RUNS):
        began = time.perf_counter()
        opener.open(request).read()
        samples.append(time.perf_counter() - began)
    return median(samples) * 1000


def columns(folder: str, store: str) -> list[list[float]]:
    app = App(broker=f"local:{folder}", store=store, max_records=SIZES[-1])
    app.queue("default")
    began, times = entries.microseconds(time.time() - 60), []
    with web.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with web.on_thread(dashboard(app, auth=Token(TOKEN)), listener):
            for first, last in itertools.pairwise((0, *SIZES)):
                grow(app, began, range(first, last))
                times.append([milliseconds(url + path) for path in PAGES.values()])
    if (kept := sum(app.admin.counts().values())) != SIZES[-1]:
        raise SystemExit(f"The store kept {kept:,} records.")
    app.close()
    return times


def main() -> None:
    with Redis() as redis, tempfile.TemporaryDirectory() as folder:
        times = columns(folder, redis.url) + columns(folder, f"local:{folder}")
    heads = [f"{store}, {size:,}" for store in ("Redis", "SQLite") for size in SIZES]
    print(f"| page | {' | '.join(heads)} |\n" + "| --- " * 5 + "|")
    for page, row in zip(PAGES, zip(*times, strict=True), strict=True):
        print(f"| {page} | {' | '.join(f'{each:.1f}' for each in row)} |")


if __name__ == "__main__":
    main()
