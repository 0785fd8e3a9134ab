"""The one place that speaks HTTP."""

from collections.abc import Mapping

import aiohttp
from yarl import URL

from .._core.errors import BrokerError, describe
from .sdk import Endpoint

_CONNECT_TIMEOUT = aiohttp.ClientTimeout(sock_connect=4)


class Http:
    """Connections to one endpoint. Lives on the I/O thread, and reopens after `close`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._url = URL(endpoint.url)
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, headers: Mapping[str, str], body: bytes
    ) -> tuple[int, Mapping[str, str], bytes]:
        """Status, headers and body. The caller sets the deadline."""
        session = self._session or self._open()
        try:
            async with session.post(
                self._url,
                data=body,
                headers=headers,
                proxy=self._endpoint.proxy,
                allow_redirects=False,
            ) as response:
                return response.status, response.headers, await response.read()
        except aiohttp.ClientConnectorCertificateError as error:
            raise BrokerError(
                f"The certificate of {self._url} is not trusted: {error.certificate_error}. "
                "If a private authority signed it, set AWS_CA_BUNDLE."
            ) from error
        except aiohttp.ClientHttpProxyError as error:  # Its text would show the proxy's password.
            raise BrokerError(
                f"The proxy answered {error.status} for {self._url}. Check HTTPS_PROXY.",
                transient=error.status >= 500,
            ) from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise BrokerError(f"Cannot reach {self._url}: {error}.", transient=True) from error
        except (aiohttp.ClientError, OSError) as error:
            raise BrokerError(
                f"The connection to {self._url} broke: {describe(error)}.",
                transient=True,
                maybe_applied=True,
            ) from error

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=self._endpoint.tls or True),
            timeout=_CONNECT_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"user-agent": "suisha", "x-amzn-query-mode": "true"},
            skip_auto_headers=("accept", "accept-encoding"),
        )
        return self._session
