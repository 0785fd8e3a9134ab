"""A PostgreSQL URL, as libpq or SQLAlchemy writes it. It does not import psycopg."""

import re
from urllib.parse import unquote, unquote_plus

from ..._core.errors import ConfigError

DEFAULT_SCHEMA = "suisha_store"
"""Not "suisha", since a role of that name would then make its own tables in it."""

_URL = re.compile(
    r"\w+(?P<driver>\+\w+)?://(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<hosts>[^/?@]*)(?:/(?P<dbname>[^/?@]*))?(?:\?(?P<query>.*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[\w:.%-]+)\]|(?P<name>[\w./% -]*))(?::(?P<port>[0-9]*))?")
_FREE_TEXT = ("user", "password", "sslpassword", "application_name")
_RENAMED = {"ssl": "sslmode", "database": "dbname"}
_IGNORED = (
    "async_fallback",
    "command_timeout",
    "pgbouncer",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "timeout",
)
"""Options meant for the URL's other users, which libpq would refuse."""


def is_postgres(text: str) -> bool:
    return re.match(r"\s*postgres(ql)?(\+\w+)?://", text, re.IGNORECASE) is not None


class PostgresUrl:
    """A parsed URL. No error quotes it, since a mistyped password could be anywhere in it."""

    def __init__(self, text: str, source: str = "The store") -> None:
        try:
            self.options = _options(text.strip())
            """libpq's connection options."""
        except ValueError:
            raise ConfigError(
                f'{source} must be "postgresql://USER:PASSWORD@HOST:PORT/DATABASE". '
                "Percent-encode a password, so that / is %2F, ? is %3F, @ is %40 and % is %25."
            ) from None
        self.schema = self.options.pop("schema", DEFAULT_SCHEMA)
        if not re.fullmatch("[a-z_][a-z0-9_]{0,62}", self.schema):
            raise ConfigError(
                f"{source} has a schema option that is not a plain name. Use at most 63 "
                "lower-case letters, digits and underscores, and do not begin with a digit."
            )
        self.shown = f"postgresql://{_places(self.options)}/{self.options.get('dbname', '')}"
        """The URL for display, without the user name, the password or libpq's options."""
        if self.schema != DEFAULT_SCHEMA:
            self.shown += f"?schema={self.schema}"


def _options(text: str) -> dict[str, str]:
    """Raises `ValueError`. An @ after the host is a sign of a password with a bare / or ?."""
    if not (url := _URL.fullmatch(text)) or "%00" in text or "\0" in text:
        raise ValueError
    options = {name: unquote(url[name] or "") for name in ("user", "password", "dbname")}
    hosts = []
    for option in filter(None, (url["query"] or "").split("&")):
        name, value = option.split("=", 1)
        if not re.fullmatch(r"\w+", name) or ("@" in value and name not in _FREE_TEXT):
            raise ValueError
        # SQLAlchemy writes a space as +, and to libpq a + is itself.
        value = unquote_plus(value) if url["driver"] or name == "options" else unquote(value)
        if name == "host":  # SQLAlchemy repeats it, as host=NAME:PORT, for several servers.
            hosts += value.split(",")
        elif name not in _IGNORED:
            options[_RENAMED.get(name, name)] = value
    in_front = [_host_and_port(each, is_strict=True) for each in url["hosts"].split(",")]
    places = [_host_and_port(each, is_strict=False) for each in hosts] or in_front
    options["host"] = ",".join(host for host, _ in places)
    ports = places if any(port for _, port in places) else in_front
    options.setdefault("port", ",".join(port for _, port in ports))
    return {name: value for name, value in options.items() if value or name == "schema"}


def _host_and_port(text: str, *, is_strict: bool) -> tuple[str, str]:
    if found := _HOST.fullmatch(text):
        return unquote(found["ipv6"] or found["name"]), found["port"] or ""
    if is_strict:
        raise ValueError
    return text, ""  # A bare IPv6 address, or a socket's folder.


def _places(options: dict[str, str]) -> str:
    hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
    return ",".join(
        (f"[{host}]" if ":" in host else host) + (port and f":{port}")
        for host, port in zip(hosts, ports * len(hosts), strict=False)
    )
