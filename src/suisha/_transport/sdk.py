"""What botocore knows: credentials, region, endpoint, CA bundle and proxies.

Every method blocks, so none may be called on the I/O thread.
"""

import gc
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from msgspec import Struct

from .._core.errors import BrokerError, describe

CONNECTIONS = 32
"""How many connections each of botocore's own clients keeps open."""


class Keys(NamedTuple):
    access_key: str
    secret_key: str
    token: str | None

    def __repr__(self) -> str:
        return f"Keys({self.access_key})"


class Endpoint(Struct, frozen=True):
    url: str
    region: str
    proxy: str | None
    tls: ssl.SSLContext | None


class Sdk:
    collects_garbage = False
    """Whether to free a lookup's session at once, so that its memory is used again. Only Suisha's
    own worker does, since a collection touches the whole heap, which a fork may be sharing."""

    def __init__(self, session: Any, region: str | None, endpoint_url: str | None) -> None:
        self._given = getattr(session, "_session", session)  # boto3's wraps botocore's.
        self._region = region
        self._endpoint_url = endpoint_url
        self._current: Any = None
        self._resolved: Any = None
        """The session that has been told where to ask for credentials."""
        self._first_region: str | None = None
        self._clients: dict[tuple[str, str | None], Any] = {}
        self._lock = threading.RLock()  # A botocore session is not thread-safe.

    def keys(self, *, start_over: bool = False) -> Keys:
        """Return the current keys. `start_over` also rereads those that botocore never renews."""
        with self._session(start_over) as session:
            self._ask_in_first_region(session)
            credentials = session.get_credentials()
            if credentials is None:
                raise BrokerError(
                    "No AWS credentials were found. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and "
                    "AWS_SECRET_ACCESS_KEY, or give this machine a role. "
                    "To work without AWS, set SUISHA_BROKER=local.",
                    code="NoCredentials",
                )
            frozen = credentials.get_frozen_credentials()
            if not f"{frozen.access_key}{frozen.token}".isprintable():
                raise BrokerError("The AWS key or token holds a line break or a control character.")
            return Keys(frozen.access_key, frozen.secret_key, frozen.token)

    def endpoint(self, region: str | None) -> Endpoint:
        """Return where and how to reach SQS in that region, or in the app's own."""
        from botocore.httpsession import get_cert_path
        from botocore.utils import get_environ_proxies

        with self._session() as session:
            url, region, proxies = self._look_up(session, region)
            if self.collects_garbage:
                gc.collect()
            scheme = url.partition(":")[0]
            proxy = (proxies or get_environ_proxies(url)).get(scheme)
            bundle = session.get_config_variable("ca_bundle") or os.getenv("REQUESTS_CA_BUNDLE")
            return Endpoint(
                url,
                region,
                f"http://{proxy}" if proxy and "://" not in proxy else proxy,
                _trusting(bundle or get_cert_path(True)) if scheme == "https" else None,
            )

    def client(self, service: str, region: str | None = None) -> Any:
        """Return a botocore client, for rare calls. Make those calls inside `translated`."""
        from botocore.config import Config

        with self._session() as session:
            if (service, region) not in self._clients:
                self._ask_in_first_region(session)
                retries: Any = {"mode": "standard"}
                config = Config(
                    connect_timeout=4,
                    read_timeout=15,
                    retries=retries,
                    max_pool_connections=CONNECTIONS,
                )
                client = self._client(session, service, region, config=config)
                self._clients[service, region] = client
            return self._clients[service, region]

    def region(self) -> str:
        """Return the app's own region."""
        with self._session() as session:
            return self._required(self._own(session))

    def partition(self, region: str | None) -> str:
        """Return the ARN partition of that region, or of the app's own.

        It is "aws" if no region is set, or if botocore does not know the region.
        """
        from botocore.exceptions import UnknownRegionError

        with self._session() as session:
            try:
                return str(session.get_partition_for_region(region or self._own(session) or ""))
            except UnknownRegionError:
                return "aws"

    def _own(self, session: Any) -> str | None:
        # botocore reads AWS_DEFAULT_REGION but not AWS_REGION, which the other SDKs prefer.
        region: str | None = (
            self._region
            or session.instance_variables().get("region")
            or os.getenv("AWS_REGION")
            or session.get_config_variable("region")
        )
        return region

    def _required(self, region: str | None) -> str:
        if not region:
            raise BrokerError(
                "No AWS region is set. Set AWS_REGION, or pass App(region=...).", code="NoRegion"
            )
        return region

    def _ask_in_first_region(self, session: Any) -> None:
        """STS is asked in the region that was used first, as botocore's own client would ask."""
        from botocore.credentials import create_credential_resolver

        if self._first_region and not self._given and self._resolved is not session:
            resolver = create_credential_resolver(session, region_name=self._first_region)
            session.register_component("credential_provider", resolver)
            self._resolved = session

    def _look_up(self, session: Any, region: str | None) -> tuple[str, str, dict[str, str] | None]:
        """Return the URL of SQS, its region, and any proxies that the session sets.

        A session keeps the data of every AWS service's endpoints once it has made a client, which
        is 7 MB. So unless the user has given the session, one is made for this alone.
        """
        from botocore import UNSIGNED
        from botocore.config import Config
        from botocore.session import Session

        if self._given:
            meta = self._client(session, "sqs", region).meta
        else:
            region, unsigned = (
                self._used(region or self._own(session)),
                Config(signature_version=UNSIGNED),
            )
            meta = self._client(Session(), "sqs", region, config=unsigned).meta
        return meta.endpoint_url, meta.region_name, meta.config.proxies

    def _used(self, region: str | None) -> str:
        self._first_region = self._first_region or self._required(region)
        return self._required(region)

    def _client(self, session: Any, service: str, region: str | None, **options: Any) -> Any:
        region = self._used(region or self._own(session))
        return session.create_client(service, region, endpoint_url=self._endpoint_url, **options)

    @contextmanager
    def _session(self, start_over: bool = False) -> Iterator[Any]:
        import botocore.session
        from botocore import exceptions

        with self._lock:
            try:
                if start_over or self._current is None:
                    self._current = self._given or botocore.session.Session()
                    self._clients.clear()
                yield self._current
            except BrokerError:
                raise
            except Exception as error:
                passing = (
                    exceptions.ConnectionError,
                    exceptions.HTTPClientError,
                    exceptions.CredentialRetrievalError,
                )
                raise BrokerError(
                    f"The AWS settings or credentials could not be loaded. {describe(error)}",
                    transient=isinstance(error, passing),
                ) from error


@contextmanager
def translated(action: str, resource: str) -> Iterator[None]:
    """Turn botocore's errors into `BrokerError`.

    That includes those of urllib3, ssl and the XML parser, which botocore lets through. An error
    counts as transient unless something is plainly missing or wrong.
    """
    from botocore.exceptions import ClientError, ParamValidationError

    try:
        yield
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        denied = code in ("AccessDenied", "AuthorizationError")
        advice = f"Allow {action} on {resource} for this role." if denied else f"{resource}:"
        raise BrokerError(f"{advice} {error}", code=code, transient=code != "NoSuchKey") from error
    except BrokerError:
        raise
    except Exception as error:
        transient = not isinstance(error, ParamValidationError)
        raise BrokerError(f"{resource}: {describe(error)}", transient=transient) from error


def _trusting(bundle: Any) -> ssl.SSLContext:
    try:
        if os.path.isdir(bundle):
            context = ssl.create_default_context(capath=bundle)
        else:
            context = ssl.create_default_context(cafile=bundle)
    except OSError as error:
        raise BrokerError(
            f"The CA bundle {bundle} cannot be read: {error}. Check AWS_CA_BUNDLE."
        ) from error
    # Python 3.13 turns this on and botocore does not. It refuses many a company's own authority,
    # such as one whose certificate has no key usage.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
