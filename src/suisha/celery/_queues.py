"""Finds a Celery app's queues, and reaches them as kombu would."""

import inspect
import logging
import re
import string
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import botocore.session
from botocore.credentials import AssumeRoleCredentialFetcher, DeferredRefreshableCredentials
from kombu.serialization import prepare_accept_content

from .._app.registry import Registry
from .._app.settings import Access
from .._core import checks
from .._core.errors import ConfigError, describe
from .._core.specs import QueueSpec
from .._wire import kombu
from ._publishing import BROKER_ERRORS
from ._requests import message_in

log = logging.getLogger("suisha")

_KOMBUS_VISIBILITY = 1800
_KOMBUS_POLL = 10
_KOMBUS_REGION = "us-east-1"
_AS_SQS_ALLOWS = str.maketrans({**dict.fromkeys(string.punctuation, "_"), "-": "-", ".": "-"})


class Queues:
    """The app's `Peer`. It reads Celery's settings only when asked, since Django's load late."""

    name = "Celery"

    def __init__(self, celery: Any, registry: Registry) -> None:
        self._celery = celery
        self._registry = registry
        self._added: dict[str, None] = {}
        self._urls: dict[str, str] = {}

    @property
    def options(self) -> Mapping[str, Any]:
        return self._celery.conf.broker_transport_options or {}

    def known(self) -> list[str]:
        """Returns the queues that the settings or the tasks name, the default one first."""
        named = dict.fromkeys(self._in_settings())
        addresses = set(map(self._sqs_name, [*named, *self._added]))
        prefix, predefined = self.options.get("queue_name_prefix", ""), self._predefined
        others = [name.removeprefix(prefix) for name in predefined if name not in addresses]
        names = dict.fromkeys([*named, *self._added, *others])
        return [name for name in names if not predefined or self._sqs_name(name) in predefined]

    def add(self, name: str) -> None:
        self._added[name] = None

    def is_celerys(self, name: str) -> bool:
        """A queue is Celery's unless only the app's own jobs, consumers or declarations name it."""
        return name not in self.own() or name in self.known()

    def own(self) -> set[str]:
        registry = self._registry
        dead = [each.dead_letters for each in registry.queues.values() if each.dead_letters]
        return {*self.handled_by_suisha(), *registry.queues, *registry.remote_queues, *dead}

    def handled_by_suisha(self) -> list[str]:
        handlers = (*self._registry.jobs.values(), *self._registry.consumers)
        return [queue for each in handlers if not each.executor for queue in each.queues]

    def queue(self, name: str) -> QueueSpec | None:
        if not (isinstance(name, str) and name and self.is_celerys(name)):
            return None
        real = checks.queue_name(self._sqs_name(name))
        return QueueSpec(
            name=name,
            address=self._predefined.get(real, {}).get("url", real).rstrip("/"),
            read_foreign=kombu.read,
            longest_poll=max(int(self.options.get("wait_time_seconds", _KOMBUS_POLL)), 1),
            foreign_visibility=int(
                float(self.options.get("visibility_timeout") or _KOMBUS_VISIBILITY)
            ),
        )

    def arguments(self, task: str, body: str) -> dict[str, Any]:
        payload = message_in(
            body, prepare_accept_content(self._celery.conf.accept_content)
        ).decode()
        args, kwargs = (payload["args"], payload["kwargs"]) if "args" in payload else payload[:2]
        call = inspect.signature(self._celery.tasks[task].run).bind(*args, **kwargs)
        call.apply_defaults()
        return dict(call.arguments)

    def url(self, name: str) -> str:
        """On Lambda it is not looked up, so unless it is predefined this gives its name in SQS."""
        if name not in self._urls:
            real = self._sqs_name(name)
            self._urls[name] = self._predefined.get(real, {}).get("url", real)
        return self._urls[name]

    def backoff(self, queue: str, task: str, receives: int) -> float | None:
        """Returns the wait that a predefined queue's `backoff_policy` gives a rejected task."""
        settings = self._predefined.get(self._sqs_name(queue), {})
        applies = task in (settings.get("backoff_tasks") or ())
        return (settings.get("backoff_policy") or {}).get(receives) if applies else None

    def check_predefined(self, names: list[str]) -> None:
        for name in names if self._predefined else ():
            if (real := self._sqs_name(name)) not in self._predefined:
                raise ConfigError(
                    f'Queue "{real}" is not in predefined_queues, which has: '
                    f"{', '.join(self._predefined)}. Add it there, or choose queues with -Q."
                )

    def create_missing(self, names: list[str]) -> None:
        """Has kombu create them, as it does when Celery's worker starts."""
        if self._predefined:
            return
        try:
            with self._celery.connection_for_read() as connection:
                channel = connection.channel()
                for name in names:
                    self._celery.amqp.queues[name](channel).declare()
                    self._urls[name] = channel._new_queue(name)
        except BROKER_ERRORS as error:
            log.warning("Any missing queue could not be created. %s", describe(error))

    def access(self) -> tuple[Access, Mapping[str, Access]]:
        return self._access

    @cached_property
    def _access(self) -> tuple[Access, Mapping[str, Access]]:
        _refuse_other_brokers(self._celery.connection_for_write())
        _refuse_other_brokers(url := self._celery.connection_for_read())
        options, own = self.options, {}
        usual = botocore.session.Session().get_config_variable("region") or _KOMBUS_REGION
        region, scheme = (
            options.get("region") or usual,
            "http" + "s" * bool(options.get("is_secure")),
        )
        endpoint = url.hostname and f"{scheme}://{url.hostname}{f':{url.port}' * bool(url.port)}"
        role = options.get("sts_role_arn") and self._predefined and _assuming(options)
        for queue in self._predefined.values():
            if role or queue.keys() & {"access_key_id", "region"}:
                keys = queue.get("access_key_id", url.userid)
                session = role or _session(keys, queue.get("secret_access_key", url.password))
                own[queue["url"].rstrip("/")] = Access(
                    session, queue.get("region", region), endpoint or None
                )
        return Access(_session(url.userid, url.password), region, endpoint or None), own

    @property
    def _predefined(self) -> Mapping[str, Mapping[str, Any]]:
        return self.options.get("predefined_queues") or {}

    def _sqs_name(self, name: str) -> str:
        whole = f"{self.options.get('queue_name_prefix', '')}{name}"
        stem = whole.removesuffix(".fifo")
        return stem.translate(_AS_SQS_ALLOWS) + whole[len(stem) :]

    def _in_settings(self) -> Iterator[str]:
        """A router that is a function can name other queues, which are known only from `-Q`."""
        amqp = self._celery.amqp  # Reading its `queues` would fix them before `celeryd_init`.
        yield from vars(amqp).get("queues") or amqp.Queues(self._celery.conf.task_queues)
        routes = self._celery.conf.task_routes or ()
        for table in routes if isinstance(routes, list | tuple) else [routes]:
            pairs = table.items() if isinstance(table, Mapping) else table
            for _, route in pairs if isinstance(table, Mapping | list | tuple) else ():
                queue = route.get("queue") if isinstance(route, Mapping) else route
                if isinstance(name := getattr(queue, "name", queue), str):
                    yield name


def _refuse_other_brokers(connection: Any) -> None:
    transport = connection.transport_cls or "amqp"
    name = getattr(transport, "driver_type", transport)
    if not re.search("sqs", str(name), re.IGNORECASE):
        raise ConfigError(
            f'The Celery app\'s broker is "{name}", and Suisha runs tasks only from Amazon SQS. '
            'Set broker_url to "sqs://", or keep Celery\'s worker for this app.'
        )


def _session(key: str | None, secret: str | None) -> Any:
    """With no key it returns None, and botocore looks in its usual places."""
    if not key:
        return None
    session = botocore.session.Session()
    session.set_credentials(key, secret or "")
    return session


def _assuming(options: Mapping[str, Any]) -> Any:
    """Returns a session that assumes `sts_role_arn`, and again before that expires."""
    source, session = botocore.session.Session(), botocore.session.Session()
    asked = {"RoleSessionName": "Celery", "DurationSeconds": 3600}

    def assume() -> Any:
        own, role = source.get_credentials(), options["sts_role_arn"]
        return AssumeRoleCredentialFetcher(
            source.create_client, own, role, asked
        ).fetch_credentials()

    session._credentials = DeferredRefreshableCredentials(assume, "assume-role")  # type: ignore[attr-defined]
    return session
