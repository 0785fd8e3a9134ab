"""Suisha's worker beside a hand-written boto3 loop. docs/performance.md has the method."""

from statistics import median

from benchmarks.measure import job, work_through

RUNS = 3
LOADS = {
    "no-op": {"jobs": 40_000, "seconds": 0, "rtt_ms": 0, "concurrency": 10},
    "I/O": {"jobs": 20_000, "seconds": 0.05, "rtt_ms": 10, "concurrency": 200},
}
SUISHA = ["-m", "suisha", "worker", "suisha_jobs:app", "--concurrency"]
WORKERS = {
    "Suisha, async job": (SUISHA, "async"),
    "Suisha, sync job": (SUISHA, "sync"),
    "boto3 loop": (["boto3_loop.py"], "sync"),
}


def main() -> None:
    print("| load | worker | jobs/s | CPU µs per job | requests per job |\n" + "| --- " * 5 + "|")
    for load_name, load in LOADS.items():
        for name, (command, handler) in WORKERS.items():
            results = [
                work_through(
                    map(job, range(int(load["jobs"]))),
                    [*command, str(load["concurrency"])],
                    {"HANDLER": handler, "SECONDS": str(load["seconds"])},
                    load["rtt_ms"],
                )
                for _ in range(RUNS)
            ]
            pace, cpu, requests, _ = map(median, zip(*results, strict=True))
            print(f"| {load_name} | {name} | {pace:,.0f} | {cpu:.0f} | {requests:.3f} |")


if __name__ == "__main__":
    main()
