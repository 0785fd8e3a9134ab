"""A MariaDB server on a loopback port, for tests."""

import os
import shutil
import subprocess
import tempfile
import time
from typing import Any

import pymysql


def _program(name: str) -> str:
    if found := shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin"):
        return found
    raise FileNotFoundError(f"{name} is not installed. Run: make mariadb")


class MariaDb:
    """Use it as a context manager. The user is `root`, and the database `test`."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"mysql+pymysql://root@127.0.0.1:{port}/test"
        self._folder = tempfile.TemporaryDirectory()
        self._options = ["--no-defaults", f"--datadir={self._folder.name}"]
        self._options += ["--innodb-log-file-size=16M", *["--user=root"] * (os.geteuid() == 0)]

    def __enter__(self) -> "MariaDb":
        making = [_program("mariadb-install-db"), *self._options]
        making.append("--auth-root-authentication-method=normal")
        subprocess.run(making, check=True, capture_output=True)
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._folder.cleanup()

    def start(self) -> None:
        """Serve what was committed before `stop`, on the same port. Returns once it answers."""
        serving = f"--bind-address=127.0.0.1 --port={self.port} --socket=socket --log-error=log"
        self._process = subprocess.Popen(
            [_program("mariadbd"), *self._options, *serving.split()], stderr=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 60
        while True:
            try:
                self.ask("SELECT 1")
                return
            except pymysql.OperationalError:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def stop(self) -> None:
        """Stop as a crash does: connections break, and the next start replays the log."""
        self._process.kill()
        self._process.wait()

    def ask(self, query: str) -> list[tuple[Any, ...]]:
        """Run a statement and commit it. Returns its rows, if it has any."""
        address = {"host": "127.0.0.1", "port": self.port, "user": "root", "database": "test"}
        with pymysql.connect(**address, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(query)
            return list(cursor.fetchall())
