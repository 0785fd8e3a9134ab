"""One signed call to SQS, with its deadline."""

import asyncio
import time
from typing import TYPE_CHECKING

from .._core import io
from .._core.errors import BrokerError
from .._core.outage import log
from . import refusals
from .credentials import Credentials
from .sdk import Sdk

if TYPE_CHECKING:
    from .connection import Reply
    from .http import Http

_SKEW_WORTH_CORRECTING = 60


class Client:
    """Makes signed calls to SQS in any region. Use it only on the I/O thread."""

    def __init__(self, sdk: Sdk) -> None:
        self._sdk = sdk
        self._credentials = Credentials(sdk)
        self._regions: dict[str | None, Region] = {}
        self._opening = asyncio.Lock()
        self._skew = 0.0
        self._last_reply: tuple[Reply | None, float] = None, 0

    async def region(self, name: str | None) -> "Region":
        """Return the named region, or the app's own if `name` is None."""
        if name not in self._regions:
            async with self._opening:
                if name not in self._regions:
                    self._regions[name] = await io.offload(lambda: Region(self._sdk, name))
        return self._regions[name]

    async def call(self, region: "Region", action: str, body: bytes, timeout: float) -> bytes:
        """Make one call, and return the body of its reply.

        It is repeated once if new credentials or a corrected clock may help. Any other retry is up
        to the caller.
        """
        cured = False
        while True:
            keys = await self._credentials.get()
            now = time.time() + self._skew
            headers = region.signer.headers(keys, f"AmazonSQS.{action}", body, now)
            try:
                reply = await region.http.post(headers, body, timeout)
            except TimeoutError:
                raise BrokerError(
                    f"{region.url} did not answer {action} within {timeout:g} s.",
                    transient=True,
                    maybe_applied=True,
                ) from None
            self._last_reply = reply, time.time()
            if reply.status == 200:
                return reply.body
            error = refusals.of_reply(reply.status, reply.header("x-amzn-query-error"), reply.body)
            if error.code in refusals.EXPIRED_KEYS:
                self._credentials.refused(keys)
            elif error.code not in refusals.WRONG_TIME or not self._correct_clock(now):
                raise error
            if cured:
                raise error
            cured = True

    async def close(self) -> None:
        for region in list(self._regions.values()):
            await region.http.close()

    def last_skew(self) -> float:
        from email.utils import parsedate_to_datetime

        reply, heard_at = self._last_reply
        try:
            return (
                parsedate_to_datetime(reply.header("date") if reply else "").timestamp() - heard_at
            )
        except (ValueError, OverflowError):
            return self._skew

    def _correct_clock(self, signed_at: float) -> bool:
        """Adopt AWS's time if ours is far off, and return whether `signed_at` was wrong."""
        skew = self.last_skew()
        if abs(skew - self._skew) > _SKEW_WORTH_CORRECTING:
            self._skew = skew
            log.warning("This host's clock is %.0f s off AWS's; signing with AWS's time.", -skew)
        return abs(time.time() + skew - signed_at) > _SKEW_WORTH_CORRECTING


class Region:
    """One region's endpoint, signer and connections.

    Making one blocks, since it loads botocore, which `import suisha` does not.
    """

    def __init__(self, sdk: Sdk, name: str | None) -> None:
        from . import http
        from .signing import Signer

        endpoint = sdk.endpoint(name)
        self.name = endpoint.region
        self.url = endpoint.url
        self.signer = Signer(endpoint.url, endpoint.region, "sqs")
        self.http: Http = http.Http(endpoint)
