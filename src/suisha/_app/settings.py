"""An app's settings. A flag overrides an argument, which overrides an environment variable."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct

from .._core import checks, sqs
from .._core.errors import ConfigError
from .._core.specs import QueueSpec

if TYPE_CHECKING:
    from .._wire.encryption import Keyring

log = logging.getLogger("suisha")

_PLATFORMS = {
    "AWS_LAMBDA_FUNCTION_NAME": "on Lambda",
    "ECS_CONTAINER_METADATA_URI": "on ECS",
    "ECS_CONTAINER_METADATA_URI_V4": "on ECS",
    "KUBERNETES_SERVICE_HOST": "on Kubernetes",
}
_ADDRESS = re.compile(r"(arn:[\w-]+:sqs:[\w-]+:\d+:|https?://[^/\s]+/(\S+/)?)?[^/:]+")


class Access(Struct, frozen=True):
    """Where SQS is, and the botocore session that has the credentials for it."""

    session: Any
    region: str | None
    endpoint_url: str | None


class Peer(Protocol):
    """Another library that shares the app's queues, and whose settings say how to reach them."""

    name: str

    def access(self) -> tuple[Access, Mapping[str, Access]]:
        """Return the usual access, and by address that of each queue which has its own."""

    def queue(self, name: str) -> QueueSpec | None:
        """Return the queue with its address, or None if it is not that library's."""

    def arguments(self, task: str, body: str) -> dict[str, Any]:
        """Return, by name, the arguments with which that message calls the task."""


class Given(Struct, kw_only=True):
    """What the program passed. Variables are read later, at first use."""

    broker: str | None
    store: str | None
    keep: tuple[int, int, int]
    queue_prefix: str | None
    queue_urls: Mapping[str, str] | None
    large_payloads: str | None
    region: str | None
    endpoint_url: str | None
    session: Any
    encrypt: Sequence[str] | None = None
    broker_flag: str | None = None
    target: str | None = None
    """How the command line named the app."""
    peer: Peer | None = None

    def __repr__(self) -> str:
        return "<Given>"  # The store's URL may hold a password.

    def __post_init__(self) -> None:
        if self.store is not None:
            _check_store("store", self.store)
        if self.broker is not None:
            _check_broker("broker", self.broker)
        if self.queue_urls is not None:
            self.queue_urls = _check_urls("queue_urls", self.queue_urls)
        _bucket_and_prefix("large_payloads", self.large_payloads)
        if self.encrypt is not None:
            from .._wire.encryption import checked_keys

            self.encrypt = checked_keys("encrypt", self.encrypt)
        inner = getattr(self.session, "_session", self.session)
        if inner is not None and not hasattr(inner, "create_client"):
            raise ConfigError(
                f"session must be a boto3 or botocore session, not {type(self.session).__name__}."
            )


class Settings(Struct, frozen=True):
    """The settings in force, once flags, arguments and variables have been combined."""

    folder: str | None
    """The embedded broker's folder, or None for SQS."""
    prefix: str
    urls: Mapping[str, str]
    payloads: tuple[str, str] | None
    """The bucket and the key prefix for large bodies."""
    store: str | None
    """A Redis or PostgreSQL URL, or a folder's absolute path."""
    broker_flag: str | None
    target: str | None = None
    peer: Peer | None = None
    keyring: "Keyring | None" = None

    def __repr__(self) -> str:
        return "<Settings>"

    def need_store(self, feature: str) -> None:
        """Raise `ConfigError`, naming the feature, unless the app has a store."""
        if not self.store:
            raise ConfigError(
                f"{feature} needs a store, and this app has none. Set SUISHA_STORE=redis://HOST, "
                "or pass App(store=...)."
            )

    def address(self, queue: str) -> str:
        """Return a queue's address: its entry in `queue_urls`, or else its prefixed name."""
        if self.peer and queue not in self.urls and (found := self.peer.queue(queue)):
            return found.address
        return self.urls.get(queue) or checks.queue_name(self.prefix + queue)


def resolve(given: Given, sandbox: str | None = None) -> Settings:
    """Return the settings in force. A `sandbox` folder overrides both the broker and the store."""
    prefix = given.queue_prefix
    prefix = os.getenv("SUISHA_QUEUE_PREFIX", "").strip() if prefix is None else prefix
    urls = _urls_from_variable() if given.queue_urls is None else given.queue_urls
    location = given.large_payloads
    location = os.getenv("SUISHA_LARGE_PAYLOADS", "").strip() if location is None else location
    payloads = _bucket_and_prefix("SUISHA_LARGE_PAYLOADS", location)
    keyring = _keyring(given)
    if sandbox:
        return Settings(sandbox, prefix, urls, payloads, sandbox, None, None, given.peer, keyring)
    broker, origin = _chosen_broker(given), (given.broker_flag, given.target, given.peer, keyring)
    if given.peer:
        given.peer.access()  # It refuses any other broker.
        if broker not in (None, "sqs"):
            raise ConfigError(
                f'The broker is set to "{broker}", but {given.peer.name} sends to SQS. Leave '
                "--broker, SUISHA_BROKER and App(broker=...) out, or use the test harness."
            )
    if given.peer or broker == "sqs":
        return Settings(None, prefix, urls, payloads, _store(given, None), *origin)
    folder = _folder(broker or "local")
    if broker is None:
        _refuse_to_default(urls)
        log.warning("No broker is set, so messages stay on this machine, in %s", folder)
    return Settings(folder, prefix, urls, payloads, _store(given, folder), *origin)


def _keyring(given: Given) -> "Keyring | None":
    listed = os.getenv("SUISHA_ENCRYPT", "").strip()
    if not (listed if given.encrypt is None else given.encrypt):
        return None
    from .._wire.encryption import Keyring, checked_keys

    return Keyring(given.encrypt or checked_keys("SUISHA_ENCRYPT", listed.split(",")))


def _folder(value: str) -> str:
    named = value.partition(":")[2]
    return os.path.realpath(os.path.expanduser(named or os.path.join(_project_root(), ".suisha")))


def _store(given: Given, brokers_folder: str | None) -> str | None:
    store = given.store or os.getenv("SUISHA_STORE", "").strip()
    if not store:
        return brokers_folder
    _check_store("SUISHA_STORE", store)
    if store.startswith("local"):
        return _folder(store)
    return None if store == "none" else store


def _check_store(source: str, value: str) -> None:
    """Check a store setting. The error never quotes the value, which may hold a password."""
    if isinstance(value, str) and re.fullmatch("local(:.+)?|none", value):
        return
    from .._stores.postgres.url import PostgresUrl, is_postgres
    from .._stores.redis_url import RedisUrl, malformed

    if not isinstance(value, str):
        raise malformed(source)
    (PostgresUrl if is_postgres(value) else RedisUrl)(value, source)


def _chosen_broker(given: Given) -> str | None:
    sources = {
        "--broker": given.broker_flag,
        "App(broker=...)": given.broker,
        "SUISHA_BROKER": os.getenv("SUISHA_BROKER", "").strip(),
    }
    said = [(source, value) for source, value in sources.items() if value]
    if not said:
        return None
    winner, broker = said[0]
    _check_broker(winner, broker)
    for source, value in said:
        if value != broker:
            log.warning(
                '%s says "%s", which overrules "%s" from %s.', winner, broker, value, source
            )
    return broker


def _check_broker(source: str, value: str) -> None:
    if not isinstance(value, str) or not re.fullmatch(r"sqs|local(:.+)?", value):
        hint = checks.did_you_mean(str(value).lower(), ["sqs", "local"])
        raise ConfigError(f'{source} must be "sqs", "local" or "local:DIR".{hint}')


def _urls_from_variable() -> dict[str, str]:
    urls: dict[str, str] = {}
    for pair in filter(str.strip, os.getenv("SUISHA_QUEUE_URLS", "").split(",")):
        name, equals, address = (part.strip() for part in pair.partition("="))
        if not equals or urls.setdefault(name, address) != address:
            raise ConfigError(
                f"SUISHA_QUEUE_URLS has {pair.strip()!r}. Write NAME=URL once for each queue, "
                "with commas between."
            )
    return _check_urls("SUISHA_QUEUE_URLS", urls)


def _check_urls(source: str, urls: Mapping[str, str]) -> dict[str, str]:
    checked = {name: url.rstrip("/") for name, url in checks.strings(source, urls).items()}
    for name, address in checked.items():
        if not _ADDRESS.fullmatch(address):
            raise ConfigError(f"{source} gives {address!r} for {name!r}: not a name, URL or ARN.")
        checks.queue_name(name)
        checks.queue_name(sqs.name_in(address))
    return checked


def _bucket_and_prefix(source: str, location: str | None) -> tuple[str, str] | None:
    if not location:
        return None
    if not (found := re.fullmatch(r"s3://([\w.-]{3,255})(?:/+(.*?)/*)?", str(location))):
        raise ConfigError(f"{source} is {location!r}. Write s3://bucket or s3://bucket/prefix.")
    return found[1], f"{found[2]}/" if found[2] else ""


def _project_root() -> "os.PathLike[str]":
    from pathlib import Path

    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return folder
    return here


def _refuse_to_default(urls: Mapping[str, str]) -> None:
    signs = [where for variable, where in _PLATFORMS.items() if os.getenv(variable)]
    for sign in signs + ["with queue URLs set"] * bool(urls):
        raise ConfigError(
            f"No broker is set. The default keeps messages in a local file, where {sign} they "
            "would be lost. Set SUISHA_BROKER=sqs, or SUISHA_BROKER=local if you do mean that."
        )
