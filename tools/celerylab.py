"""sqslab, Redis, and processes that use them, to run a Celery app on either worker."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from redislab import Redis
from sqslab import Lab

WORKERS = ("celery", "suisha")
POOLS = ("processes", "threads")
_TOOLS = Path(__file__).parent


def settings(**transport_options: object) -> dict[str, object]:
    """For a Celery app in a process that `Site.start` has started."""
    return json.loads(os.environ["CELERYLAB"]) | {
        "broker_transport_options": {"region": "us-east-1", "polling_interval": 0.01}
        | transport_options
    }


class Site:
    """Its processes run in `folder`, write their logs there, and can reach only its servers."""

    def __init__(self, folder: Path, lab: Lab, redis: Redis, stack: contextlib.ExitStack) -> None:
        self.folder, self.lab, self.redis = folder, lab, redis
        self._stack = stack
        self.broker_url = f"sqs://{lab.endpoint.removeprefix('http://')}"
        unwanted = ("AWS_", "SUISHA_", "CELERY_", "PYTEST_")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(unwanted)}
        # Made absolute, since the processes have another working directory.
        path = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), _TOOLS]
        self.variables |= lab.env | {
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "*",
            "no_proxy": "*",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, path)),
            "CELERYLAB": json.dumps({"broker_url": self.broker_url, "result_backend": redis.url}),
        }

    def start(self, name: str, *arguments: object) -> subprocess.Popen[bytes]:
        """Runs `python -m` with the arguments. `name` is its log's, and its access key id.

        It and its children end with the site.
        """
        with (self.folder / f"{name}.log").open("a") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                cwd=self.folder,
                env=self.variables | {"AWS_ACCESS_KEY_ID": name},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._stack.callback(lambda: process.returncode is None and kill_group(process))
        return process

    def start_worker(
        self, worker: str, app: str, pool: str, *flags: object
    ) -> subprocess.Popen[bytes]:
        if worker == "celery":
            command = "celery", "-A", app, "worker", "-P", pool.replace("processes", "prefork")
        else:
            command = "suisha", "worker", app, "-P", pool
        return self.start(worker, *command, *flags)


@contextlib.contextmanager
def open_site(folder: Path) -> Iterator[Site]:
    folder.mkdir(parents=True, exist_ok=True)
    with Lab() as lab, Redis() as redis, contextlib.ExitStack() as stack:
        yield Site(folder, lab, redis, stack)


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """For one that is running or has only just ended, since ids are used again."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
