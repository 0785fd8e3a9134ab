"""What `suisha doctor` checks of a PostgreSQL server."""

from collections.abc import Iterator

from msgspec import Struct

QUERY = b"""
    SELECT json_build_object(
        'fsync', current_setting('fsync')::boolean,
        'synchronous_commit', current_setting('synchronous_commit') <> 'off',
        'autovacuum',
            current_setting('autovacuum')::boolean AND current_setting('track_counts')::boolean,
        'max_connections', current_setting('max_connections')::integer,
        'connections', (SELECT sum(numbackends) FROM pg_stat_database),
        'oldest_transaction', (
            SELECT coalesce(date_part('epoch', now() - min(xact_start)), 0) FROM pg_stat_activity
            WHERE datname = current_database() AND backend_type = 'client backend'
                AND (backend_xmin IS NOT NULL OR backend_xid IS NOT NULL)
        )
    )"""

STANDBY_QUERY = b"""
    SELECT to_json(current_setting('synchronous_standby_names') = '' AND EXISTS (
        SELECT FROM pg_stat_replication WHERE pid NOT IN (
            SELECT active_pid FROM pg_replication_slots WHERE active AND slot_type = 'logical'
        )
    ))"""
LAGGING_STANDBY = (
    "It has a standby that commits do not wait for, so a failover to that loses the last steps. "
    "If it can become the primary, name it in synchronous_standby_names."
)

_CROWDED = 0.8
_LONG_TRANSACTION = 600


class Facts(Struct):
    fsync: bool
    synchronous_commit: bool
    autovacuum: bool
    max_connections: int
    connections: int
    oldest_transaction: float


def warnings(facts: Facts) -> Iterator[str]:
    if not facts.fsync:
        yield "fsync is off, so a power failure can corrupt the database. Set fsync to on."
    if not facts.synchronous_commit:
        yield (
            "synchronous_commit is off, so a crash loses the latest writes: a duplicate may then "
            "run, or a cancellation be lost. Set it to on for this role."
        )
    if not facts.autovacuum:
        yield (
            "Autovacuum is off, so the rows that Suisha deletes keep their space and slow the "
            "store down. Set autovacuum and track_counts to on."
        )
    if facts.connections >= facts.max_connections * _CROWDED:
        yield (
            f"{facts.connections} of its {facts.max_connections} connections are in use, and each "
            "of Suisha's processes can take five. Raise max_connections, or connect through "
            "PgBouncer."
        )
    if facts.oldest_transaction > _LONG_TRANSACTION:
        yield (
            f"A transaction has been open for {facts.oldest_transaction / 60:.0f} minutes. Until "
            "it ends, no deleted row can be vacuumed, and the store gets slower. Find it in "
            "pg_stat_activity, and end it."
        )
