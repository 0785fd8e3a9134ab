"""PgBouncer in transaction mode on a loopback port, for tests."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from postgreslab import OWNER, Postgres, wait_for_answer

_SETTINGS = """
[databases]
postgres = host=127.0.0.1 port={upstream} user=postgres

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
server_reset_query = DISCARD ALL
server_reset_query_always = {forgetful:d}
server_login_retry = 1
"""


class PgBouncer:
    """Use it as a context manager. All its clients share three connections to `server`.

    Args:
        forgetful: Reset the session after each transaction, so that relying on it always fails.
    """

    def __init__(self, port: int, server: Postgres, *, forgetful: bool = True) -> None:
        self.url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        self._settings = _SETTINGS.format(port=port, upstream=server.port, forgetful=forgetful)
        self._folder = tempfile.TemporaryDirectory()

    def __enter__(self) -> "PgBouncer":
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if not program:
            raise FileNotFoundError("pgbouncer is not installed. Run: make pgbouncer")
        file = Path(self._folder.name, "pgbouncer.ini")
        file.write_text(self._settings)
        if OWNER:
            shutil.chown(file.parent, OWNER)
            shutil.chown(file, OWNER)
        self._process = subprocess.Popen([program, "--quiet", file], cwd=file.parent, user=OWNER)
        wait_for_answer(self.url, self._process)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._folder.cleanup()
