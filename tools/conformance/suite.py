"""One run of the suite on one kind of worker. Each shard has its own servers and worker."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from celerylab import Site, kill_group, open_site

from .plan import REPORTS, Plan
from .verdict import results_of

_FILES = "t/integration/test_canvas.py", "t/integration/test_tasks.py"
_PLUGINS = "celery.contrib.pytest", "pytest_timeout", "conformance.plugin", "no:cacheprovider"
_FINISHED = 0, 1, 5
"""pytest's exit statuses when all tests passed, some failed, or none was selected."""


@dataclass(frozen=True)
class Suite:
    source: Path
    worker: str
    pool: str
    keyword: str = ""

    def run(
        self, folder: Path, shards: int, only: list[str] | None = None, skip: Collection[str] = ()
    ) -> dict[str, str]:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.ExitStack() as stack:
            sites = [stack.enter_context(open_site(folder / str(n))) for n in range(shards)]
            running = {
                site.folder: self._start(site, Plan(n, shards, only, list(skip)))
                for n, site in enumerate(sites)
            }
            while running := {k: v for k, v in running.items() if not _has_finished(k, *v)}:
                time.sleep(0.2)
        lines = [line for path in folder.glob(f"*/{REPORTS}") for line in path.open()]
        return results_of(map(json.loads, lines))

    def _start(self, site: Site, plan: Plan) -> tuple[subprocess.Popen, subprocess.Popen]:
        plan.write(site.folder)
        site.lab.create("celery")
        site.variables["PYTHONPATH"] += f"{os.pathsep}{self.source}"
        site.variables |= {
            "TEST_BROKER": site.broker_url,
            "TEST_BACKEND": site.redis.url,
            "REDIS_HOST": "127.0.0.1",
            "REDIS_PORT": str(site.redis.port),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        # One slot, as the suite's own worker has: some tests count on the order that it gives.
        flags = "-c", 1, "-l", "info"
        worker = site.start_worker(self.worker, "conformance.app:app", self.pool, *flags)
        options = [f"-p{plugin}" for plugin in _PLUGINS]
        options += ["--rootdir", self.source, "--tb=short", "--durations=5", "-k", self.keyword]
        return worker, site.start("pytest", "pytest", *options, *map(self.source.joinpath, _FILES))


def _has_finished(logs: Path, worker: subprocess.Popen, pytest: subprocess.Popen) -> bool:
    if worker.poll() is not None:
        kill_group(worker)
        raise SystemExit(f"The worker ended with status {worker.returncode}. See {logs}")
    if pytest.poll() not in (None, *_FINISHED):
        raise SystemExit(f"pytest stopped with status {pytest.returncode}. See {logs}")
    return pytest.returncode is not None
