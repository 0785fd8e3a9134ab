"""SQS's errors, classified by their code: the HTTP status alone does not tell them apart."""

import msgspec

from .._core.errors import BrokerError

EXPIRED_KEYS = frozenset({"ExpiredToken", "InvalidClientTokenId", "UnrecognizedClient"})
WRONG_TIME = frozenset(
    {"InvalidSignature", "SignatureDoesNotMatch", "RequestExpired", "RequestTimeTooSkewed"}
)
_BUSY = frozenset(
    {"RequestThrottled", "Throttling", "KmsThrottled", "OverLimit", "RequestLimitExceeded"}
)
_ALIASES = {"NonExistentQueue": "QueueDoesNotExist", "QueueAlreadyExists": "QueueNameExists"}


class _Body(msgspec.Struct, rename={"type": "__type", "capitalised": "Message"}):
    type: str = ""
    message: str | None = None
    capitalised: str | None = None


def of_reply(status: int, legacy_header: str, body: bytes) -> BrokerError:
    try:
        parsed = msgspec.json.decode(body, type=_Body)
    except (ValueError, RecursionError):  # A proxy's or a load balancer's page.
        parsed = _Body(message=" ".join(body[:200].decode(errors="replace").split()))
    code = parsed.type.rpartition("#")[2] or legacy_header.partition(";")[0] or f"HTTP {status}"
    text = parsed.message or parsed.capitalised or ""
    return classify(code, text, servers_fault=status >= 500 or status == 408, busy=status == 429)


def classify(code: str, text: str, *, servers_fault: bool, busy: bool = False) -> BrokerError:
    """Return a `BrokerError` with the same code, whichever SQS protocol named the error."""
    code = code.rpartition(".")[2].removesuffix("Exception")
    code = _ALIASES.get(code, code)
    uncertain = code not in _BUSY and (servers_fault or code == "RequestTimeout")
    transient = uncertain or busy or code in _BUSY or code == "ExpiredToken"
    sentence = f"{code}: {text.rstrip('.')}." if text else f"{code}."
    return BrokerError(sentence, code=code, transient=transient, maybe_applied=uncertain)
