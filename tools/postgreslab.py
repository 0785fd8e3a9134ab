"""A PostgreSQL server on a loopback port, for tests."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile
import time

import psycopg


def _program(name: str) -> str:
    """Debian keeps the server's programs off the path."""
    debians = sorted(glob.glob("/usr/lib/postgresql/*/bin"))
    if found := shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *debians])):
        return found
    raise FileNotFoundError(f"{name} is not installed. Run: make postgres")


class Postgres:
    """Use it as a context manager. The user and the database are both `postgres`."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._folder = tempfile.TemporaryDirectory()
        self._owner = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __enter__(self) -> "Postgres":
        folder = self._folder.name
        if self._owner:
            shutil.chown(folder, self._owner)
        there = {"cwd": folder, "user": self._owner, "stdout": subprocess.DEVNULL}
        making = "-D . -U postgres -A trust -E UTF8 --no-locale --no-sync"
        subprocess.run([_program("initdb"), *making.split()], check=True, **there)
        serving = f"-D . -F -h 127.0.0.1 -p {self.port} --unix-socket-directories="
        self._process = subprocess.Popen([_program("postgres"), *serving.split()], **there)
        deadline = time.monotonic() + 60
        while True:
            try:
                self.ask("SELECT 1")
                return self
            except psycopg.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def __exit__(self, *_: object) -> None:
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        self._folder.cleanup()

    def ask(self, query: str) -> list[tuple[object, ...]]:
        with psycopg.connect(host="127.0.0.1", port=self.port, user="postgres") as connection:
            return connection.execute(query).fetchall()
