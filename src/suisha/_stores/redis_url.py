"""A store's URL, in any of the forms that redis-py and Celery take. It does not import redis-py."""

import re
from urllib.parse import SplitResult, parse_qsl, urlencode, urlsplit

from .._core.errors import ConfigError

_SCHEMES = {
    "redis": "redis",
    "rediss": "rediss",
    "unix": "unix",
    "socket": "unix",
    "redis+socket": "unix",
}
_IGNORED = (
    "decode_responses",
    "encoding",
    "encoding_errors",
    "timeout",
    "single_connection_client",
    "auto_close_connection_pool",
)
"""Options meant for the URL's other users. Suisha has its own encoding, pool and deadlines."""
_FREE_TEXT = ("username", "password", "client_name", "prefix", "ssl_")
_HOST_AND_PORT = r"([\w.%-]*|\[[\w:.%-]+\])(:[0-9]*)?"


class RedisUrl:
    """A parsed Redis URL. No error quotes it, since a mistyped password could be anywhere in it."""

    def __init__(self, text: str, source: str = "The store") -> None:
        scheme = text.strip().partition("://")[0].lower()
        if "sentinel" in scheme:
            raise ConfigError(
                f"{source} is a sentinel:// URL, and Suisha does not support Redis Sentinel. Give "
                "a redis:// address that always leads to the primary."
            )
        if scheme not in _SCHEMES or not (parts := _split(text.strip(), _SCHEMES[scheme])):
            raise malformed(source)
        options = dict(parse_qsl(parts.query))
        if "credential_provider" in options:
            raise ConfigError(
                f"{source} has the option credential_provider, which Suisha does not support. "
                "Put a user name and password in the URL."
            )
        self.prefix = options.pop("prefix", "suisha")
        if not re.fullmatch("[0-9]{1,2}", replicas := options.pop("wait_replicas", "0")):
            raise ConfigError(f"{source} has a wait_replicas that is not a number, such as 1.")
        self.replicas = int(replicas)
        """How many replicas must have a write to a workflow before it counts as saved."""
        start, query = f"{_SCHEMES[scheme]}://", urlencode(_translated(options, _SCHEMES[scheme]))
        self.for_redis_py = f"{start}{parts.netloc}{parts.path}?{query}"
        self.shown = f"{start}{parts.netloc.rpartition('@')[2]}{parts.path}"
        """The URL for display, without the user name, the password or any option."""


def malformed(source: str) -> ConfigError:
    return ConfigError(
        f'{source} must be "redis://HOST:PORT/DB", "rediss://…", "unix:///PATH", '
        '"postgresql://…", "local", "local:DIR" or "none". Percent-encode a password, so that / is '
        "%2F, ? is %3F, # is %23 and [ is %5B."
    )


def _split(text: str, scheme: str) -> SplitResult | None:
    """Split the URL, or return None if it is malformed.

    An @ after the host is a sign of a password that has an unescaped / or ?.
    """
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        return None
    if "#" in text or not re.fullmatch(_HOST_AND_PORT, parts.netloc.rpartition("@")[2]):
        return None
    for name, _, value in (option.partition("=") for option in parts.query.split("&")):
        if "@" in name or ("@" in value and not name.startswith(_FREE_TEXT)):
            return None
    if scheme != "unix":
        return parts if re.fullmatch("/*[0-9]*/*", parts.path) else None
    has_stray_at = parts.netloc and "@" in parts.path
    return parts if parts.path and port is None and not has_stray_at else None


def _translated(options: dict[str, str], scheme: str) -> dict[str, str]:
    """Return the options with Celery's spellings changed to redis-py's."""
    options = {name: value for name, value in options.items() if name not in _IGNORED}
    if database := options.pop("virtual_host", "").strip("/"):
        options.setdefault("db", database)
    if level := options.get("ssl_cert_reqs"):
        options["ssl_cert_reqs"] = level.lower().removeprefix("ssl.").removeprefix("cert_")
        if options["ssl_cert_reqs"] == "none":  # No name can be checked without a certificate.
            options["ssl_check_hostname"] = "false"
    if scheme == "unix":
        options.pop("socket_keepalive", None)
    return options
