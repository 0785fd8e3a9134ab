"""Delivers webhooks for many tenants. README.md shows how to run it."""

import hmac
import json
import os
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from suisha import App, Breaker, Limit, Reject, Retry, current

PLANS = {"big-shop": "100/s"}  # The other tenants are on the free plan.

app = App(encrypt=os.environ["WEBHOOK_KEYS"].split(","))


@app.job(
    queue="webhooks",
    expires=6 * 3600,  # After that, the event is stale.
    retry=Retry(attempts=12, delay=2),
    limit=Limit(rate=lambda tenant: PLANS.get(tenant, "2/s"), per=lambda tenant: tenant),
    breaker=Breaker(failures=20, cool=30, on=OSError),  # So many in a row: our own network is down.
    redact=["secret"],
)
def deliver(tenant: str, url: str, secret: str, event: dict[str, Any]) -> int:
    if not url.startswith(("https://", "http://")):
        raise Reject("A webhook's URL must start with https:// or http://.")
    body = json.dumps(event).encode()
    headers = {
        "Content-Type": "application/json",
        "Webhook-Id": current().key,  # The same on every attempt, so a repeat can be dropped.
        "Webhook-Signature": hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }
    try:
        with urlopen(Request(url, body, headers), timeout=10) as response:
            return response.status
    except HTTPError as error:  # The tenant's server has answered, so the breaker ignores this.
        error.close()
        may_pass = error.code in (408, 429) or error.code >= 500
        raise (RuntimeError if may_pass else Reject)(f"{tenant} answered {error.code}.") from None
