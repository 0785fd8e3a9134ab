"""A PostgreSQL server on a loopback port, for tests."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import time
from typing import Any

import psutil
import psycopg

OWNER = "nobody" if os.geteuid() == 0 else None  # The server refuses to run as root.


def _program(name: str) -> str:
    """Debian keeps the server's programs off the path."""
    debians = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debians])):
        return found
    raise FileNotFoundError(f"{name} is not installed. Run: make postgres")


def wait_for_answer(url: str, process: "subprocess.Popen[bytes]") -> None:
    """Return once a connection to `url` runs a query, unless `process` ends first."""
    deadline = time.monotonic() + 60
    while True:
        try:
            with psycopg.connect(url) as connection:
                connection.execute("SELECT 1")
            return
        except psycopg.OperationalError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


class Postgres:
    """Use it as a context manager. The user and the database are both `postgres`.

    Args:
        durable: Wait for the disk at each commit, as a server in production does.
        quiet: Print no log.
        standby_of: Begin as a copy of this server, and follow it until `SELECT pg_promote()`.
    """

    def __init__(
        self,
        port: int,
        *,
        durable: bool = False,
        quiet: bool = False,
        standby_of: "Postgres | None" = None,
    ) -> None:
        self.port = port
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self._durable = durable
        self._primary = standby_of
        self._folder = tempfile.TemporaryDirectory()
        self._there: dict[str, Any] = {
            "cwd": self._folder.name,
            "user": OWNER,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL if quiet else None,
        }

    def __enter__(self) -> "Postgres":
        if OWNER:
            shutil.chown(self._folder.name, OWNER)
        making = "initdb -A trust -E UTF8 --no-locale"
        if self._primary:
            making = f"pg_basebackup -h 127.0.0.1 -p {self._primary.port} -R -c fast"
        name, *options = f"{making} -D . -U postgres --no-sync".split()
        subprocess.run([_program(name), *options], check=True, **self._there)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()

    def start(self) -> None:
        """Serve what was committed before `stop`, on the same port. Returns once it answers."""
        serving = f"-D . -h 127.0.0.1 -p {self.port} --unix-socket-directories="
        serving += "" if self._durable else " -F"
        self._process = subprocess.Popen([_program("postgres"), *serving.split()], **self._there)
        wait_for_answer(self.url, self._process)

    def stop(self) -> None:
        """Stop as a crash does: connections break, and the next start replays the log."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def processes(self) -> list[psutil.Process]:
        """The server's main process, and then those that it has started."""
        main = psutil.Process(self._process.pid)
        return [main, *main.children()]

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        """Run a statement and commit it. Returns its rows, if it has any."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []
