"""Redis and PostgreSQL, each with a replica, set up as the manual asks. Nothing is saved first.

In a failover the replica is promoted while the old primary still takes writes, so that there are
always some to lose.
"""

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterable

import psutil

from loopback import free_port
from postgreslab import OWNER, Postgres
from redislab import Redis

_OUTAGE = 1
_REDIS = "--appendonly yes --maxmemory-policy noeviction --repl-diskless-sync-delay 0"
_TABLES = "FROM pg_stat_user_tables WHERE relname <> 'truth'"
_POSTGRES = {
    "wal_keep_size": "512MB",
    "wal_retrieve_retry_interval": "200ms",
    "autovacuum_naptime": "2s",  # The usual minute would never pass between two restarts.
}


class RedisPair(contextlib.ExitStack):
    """Unless it is `careful`, writes do not wait for the replica."""

    def __init__(self, *, careful: bool) -> None:
        super().__init__()
        self._primary = self.enter_context(Redis(options=_REDIS.split()))
        self._add_replica()
        self.url = self._primary.url + "?wait_replicas=1" * careful

    def restart(self) -> None:
        self._primary.crash()
        time.sleep(_OUTAGE)
        self._primary.start()
        self._wait_for_replica()

    def fail_over(self) -> None:
        self._replica.client.replicaof("NO", "ONE")
        time.sleep(_OUTAGE)
        self._primary.crash()
        self._replica.move_to(self._primary.port)
        self._primary = self._replica
        self._add_replica()

    def fill_disk(self) -> None:
        _limit_files([self._primary.process.pid], "0")
        time.sleep(2 * _OUTAGE)
        _limit_files([self._primary.process.pid], "unlimited")

    def usage(self) -> tuple[float, int]:
        """Returns the megabytes of its data, and its connections."""
        info = self._primary.client.info()
        return info["used_memory_dataset"] / 1e6, info["connected_clients"]

    def _add_replica(self) -> None:
        self._replica = self.enter_context(Redis(options=_REDIS.split()))
        self._replica.client.replicaof("127.0.0.1", self._primary.port)
        self._wait_for_replica()

    def _wait_for_replica(self) -> None:
        def follows() -> bool:
            info = self._replica.client.info()
            is_saving = info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]
            return info["master_link_status"] == "up" and not is_saving

        _wait_until(follows)


class PostgresPair(contextlib.ExitStack):
    """Unless it is `careful`, a commit does not wait for the standby."""

    def __init__(self, *, careful: bool) -> None:
        super().__init__()
        ports = free_port(), free_port()
        self.primary = self.enter_context(Postgres(ports[0], quiet=True))
        for name, value in (_POSTGRES | {"synchronous_standby_names": "*" * careful}).items():
            self.primary.ask(f"ALTER SYSTEM SET {name} = '{value}'")
        self.primary.ask("SELECT pg_reload_conf()")
        self._add_standby(ports[1])
        hosts = [f"127.0.0.1:{port}" for port in ports]
        self.url = f"postgresql://postgres@{','.join(hosts)}/postgres"
        self.sqlalchemy_url = (
            f"postgresql+psycopg://postgres@/postgres?host={'&host='.join(hosts)}"
            "&target_session_attrs=read-write"
        )

    def restart(self) -> None:
        self.primary.stop()
        time.sleep(_OUTAGE)
        self.primary.start()
        self._wait_for_standby()

    def fail_over(self) -> None:
        self._standby.ask("SELECT pg_promote()")
        time.sleep(_OUTAGE)
        old, self.primary = self.primary, self._standby
        old.__exit__()
        self._add_standby(old.port)

    def fill_disk(self) -> None:
        """A server that cannot write its log stops, and has to be started again."""
        _limit_files([each.pid for each in self.primary.processes()], "0", OWNER)
        time.sleep(_OUTAGE)
        self.restart()

    def usage(self) -> tuple[float, int]:
        """Returns the megabytes of the rows of the store and the outbox, and the connections."""
        tables = [name for (name,) in self.primary.ask(f"SELECT relid::regclass::text {_TABLES}")]
        rows = " UNION ALL ".join(f"SELECT pg_column_size(t.*) size FROM {t} t" for t in tables)
        [(size, connections)] = self.primary.ask(
            "SELECT sum(size), "
            "(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') "
            f"FROM ({rows}) sizes"
        )
        return (size or 0) / 1e6, connections

    def file_megabytes(self) -> int:
        """Unlike the rows, the files grow with each crash, which loses track of free pages."""
        [(size,)] = self.primary.ask(f"SELECT sum(pg_total_relation_size(relid)) {_TABLES}")
        return round(size / 10**6)

    def _add_standby(self, port: int) -> None:
        self._standby = self.enter_context(Postgres(port, quiet=True, standby_of=self.primary))
        self._wait_for_standby()

    def _wait_for_standby(self) -> None:
        following = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"
        _wait_until(lambda: bool(self.primary.ask(following)))


def _limit_files(pids: Iterable[int], size: str, owner: str | None = None) -> None:
    """With a limit of 0, every write to a file fails, as it does on a full disk."""
    for pid in pids:
        command = "prlimit", f"--pid={pid}", f"--fsize={size}:"
        done = subprocess.run(command, user=owner, capture_output=True, text=True)
        if done.returncode and psutil.pid_exists(pid):
            raise RuntimeError(done.stderr)


def _wait_until(is_following: Callable[[], bool]) -> None:
    for _ in range(1200):
        if is_following():
            return
        time.sleep(0.05)
    raise TimeoutError("A replica did not catch up with its primary.")
