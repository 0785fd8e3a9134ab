"""Delivers webhooks for many tenants. README.md shows how to run it."""

import hmac
import json
import os
from errno import ENETDOWN, ENETUNREACH
from http.client import HTTPConnection, HTTPSConnection
from typing import Any
from urllib.parse import urlsplit

from suisha import App, Breaker, Limit, Reject, Retry, current

PLANS = {"big-shop": "100/s"}  # The other tenants are on the free plan.
app = App(encrypt=os.environ["WEBHOOK_KEYS"].split(","))


class NoNetwork(Exception):
    """Only our own outage opens the breaker, since it holds back every tenant."""


@app.job(
    queue="webhooks",
    expires=6 * 3600,  # After that, the event is stale.
    retry=Retry(attempts=12, delay=2),
    limit=Limit(rate=lambda tenant: PLANS.get(tenant, "2/s"), per=lambda tenant: tenant),
    breaker=Breaker(failures=20, cool=30, on=NoNetwork),
    redact=["secret"],
)
def deliver(tenant: str, url: str, secret: str, event: dict[str, Any]) -> None:
    body, (scheme, host, path, query, _) = json.dumps(event).encode(), urlsplit(url)
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    headers = {"Content-Type": "application/json", "Webhook-Signature": signature}
    headers["Webhook-Id"] = current().key  # The same on every attempt, so a repeat can be dropped.
    connection = (HTTPConnection if scheme == "http" else HTTPSConnection)(host, timeout=10)
    try:
        connection.request("POST", f"{path}?{query}".rstrip("?"), body, headers)
        status = connection.getresponse().status
    except OSError as error:
        raise (NoNetwork if error.errno in (ENETDOWN, ENETUNREACH) else OSError)(error) from None
    finally:
        connection.close()
    if status >= 300:  # A redirect too: the tenant must give the right URL.
        may_pass = status in (408, 429) or status >= 500
        raise (RuntimeError if may_pass else Reject)(f"{tenant} answered {status}.")
