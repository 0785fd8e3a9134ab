"""From a call of `enqueue` to the job's start in an idle worker. See docs/performance.md."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.environments import python
from benchmarks.measure import WORKERS, environment, row, running, suisha_worker, table
from sqslab import Lab

JOBS, WARM_UP = 200, 40


def milliseconds(broker: str, handler: str) -> list[float]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        lab.create("default", dead_letters="default-dead")
        notes = Path(folder, "notes")
        variables = environment(lab) | {"HANDLER": handler, "NOTES": str(notes)}
        if broker == "embedded":
            variables["SUISHA_BROKER"] = f"local:{folder}"
        with running(suisha_worker("suisha_stopwatch", 10), variables):
            producer = [python("suisha"), "suisha_stopwatch.py", str(JOBS + WARM_UP)]
            subprocess.run(producer, cwd=WORKERS, env=variables, check=True)
            time.sleep(1)
        waits = [float(line) * 1000 for line in notes.read_text().split()][WARM_UP:]
    if len(waits) != JOBS:
        raise SystemExit(f"{len(waits)} of {JOBS} jobs ran.")
    return waits


def main() -> None:
    table("broker", "job", "median ms", "95th percentile")
    for broker in ("sqslab", "embedded"):
        for handler in ("async", "sync"):
            waits = milliseconds(broker, handler)
            row(broker, handler, f"{median(waits):.1f}", f"{quantiles(waits, n=20)[-1]:.1f}")


if __name__ == "__main__":
    main()
