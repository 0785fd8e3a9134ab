"""Says what an error from PostgreSQL means for the store, and what to do about it."""

import psycopg

from ..._core.errors import StoreError
from ..protocol import WritesRefused
from .connection import Refused
from .url import PostgresUrl

READ_ONLY = "25006"
_DISK_FULL = "53100"
_NOT_ALLOWED = "42501"


def explained(url: PostgresUrl, error: Refused | psycopg.Error) -> StoreError:
    if isinstance(error, Refused):
        code, cause = error.code, str(error)
    else:
        code, cause = error.sqlstate, error.diag.message_primary or " ".join(str(error).split())
    if code == READ_ONLY:
        return WritesRefused(
            f"{url.shown} is read-only, as a standby is. Unless a failover is under way, give the "
            "address of the primary."
        )
    if code == _DISK_FULL:
        return WritesRefused(
            f"{url.shown} refuses writes, because its disk is full. Give it more room, or lower "
            "keep_success, keep_failed or max_records."
        )
    if code == _NOT_ALLOWED:
        return StoreError(
            f"{url.shown} does not let this role set up or use the schema {url.schema}: {cause}. "
            "With SUISHA_STORE set to the URL of a role that may, such as the database's owner, "
            f"run: suisha store migrate --grant {url.options.get('user', 'ROLE')}"
        )
    return StoreError(f"{url.shown} cannot be used: {cause}")


def later_version(url: PostgresUrl, found: int, known: int) -> StoreError:
    return StoreError(
        f"{url.shown} has format version {found}, and this Suisha reads up to {known}. Upgrade "
        "Suisha."
    )
