"""Encrypts a job's secrets with the app's keys. docs/formats.md specifies the tokens."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .._core import extras as optional
from .._core.errors import ArgumentError, ConfigError, SuishaError
from . import envelope, text
from .envelope import ENCRYPTED, Envelope, Extras

_KEY = re.compile(r"[\w-]{43}=", re.ASCII)
_TOKEN = re.compile(r"enc1:([0-9a-f]{8}):([\w-]+=*)", re.ASCII)


class UnknownKey(SuishaError):
    """Another process may have the key, so this is no sign that the data is bad."""

    def __init__(self, id: str) -> None:
        super().__init__(
            f"It is encrypted with the key {id}, which this process does not have. Add that key to "
            "SUISHA_ENCRYPT or App(encrypt=...)."
        )


class _Secrets(Struct, omit_defaults=True):
    type: str
    """It ties the rest to the job's name, so that it cannot be moved to another job's message."""
    payload: str
    headers: dict[str, str] | None = None
    exact: dict[str, Any] | None = None


class Opened(Envelope, gc=False):
    """A job that has been decrypted. Its body has not, so its copies stay encrypted."""

    keyring: Any = None

    @property
    def last_error(self) -> str | None:
        try:
            return str(self.keyring.decrypt(str(self.extras.error or "")))
        except SuishaError:
            return None

    def without_keys(self) -> Envelope:
        return Envelope(
            self.id, self.type, self.payload, self.retry_count, self.extras, self.caller
        )

    def rewritten(self, body: str, now: float, keys: Mapping[str, object], **extras: object) -> str:
        if error := extras.get("error"):
            extras["error"] = self.keyring.encrypt(str(error))
        return envelope.rewrite(body, now, keys, **extras)


def checked_keys(source: str, keys: Iterable[str | bytes] | str) -> list[str]:
    """No error quotes a key, since one with a typo is nearly the real one."""
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise ConfigError(f"{source} takes a list of keys, newest first, as in [new_key, old_key].")
    texts = [key.decode(errors="replace") if isinstance(key, bytes) else key for key in keys]
    for number, key in enumerate(texts, 1):
        if not (isinstance(key, str) and _KEY.fullmatch(key.strip())):
            raise ConfigError(
                f"Key {number} of {source} is not a key, which is 44 characters of base64. "
                "Make one with: suisha keygen"
            )
    return [key.strip() for key in texts]


def new_key() -> str:
    optional.need("encrypt", "Encryption")
    from cryptography.fernet import Fernet

    return Fernet.generate_key().decode()


def is_token(value: object) -> bool:
    return isinstance(value, str) and value.startswith("enc1:")


class Keyring:
    """The first key encrypts, and any decrypts. With no keys it encrypts nothing."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._ciphers: dict[str, Any] = {}
        if keys:
            optional.need("encrypt", "Encryption")
            from cryptography.fernet import Fernet

            self._ciphers = {_id_of(key): Fernet(key) for key in keys}
        self.ids = list(self._ciphers)
        """They tell the keys apart, and reveal nothing of them."""

    def __bool__(self) -> bool:
        return bool(self.ids)

    def encrypt(self, plain: str) -> str:
        if not self.ids:
            return plain
        return f"enc1:{self.ids[0]}:{self._ciphers[self.ids[0]].encrypt(plain.encode()).decode()}"

    def decrypt(self, token: str) -> str:
        """Text that is no token comes back as it is. It raises `UnknownKey` or `ArgumentError`."""
        if not is_token(token):
            return token
        if (found := _TOKEN.fullmatch(token)) and found[1] not in self._ciphers:
            raise UnknownKey(found[1])
        if found:
            from cryptography.fernet import InvalidToken

            try:
                return str(self._ciphers[found[1]].decrypt(found[2]), "utf-8")
            except InvalidToken:
                pass
        raise ArgumentError("It has been changed since it was encrypted, so it cannot be trusted.")

    def rotated(self, stored: str) -> str:
        """Returns a token, or plain text, as a token of the first key."""
        is_current = stored.startswith(f"enc1:{self.ids[0]}:")
        return stored if is_current else self.encrypt(self.decrypt(stored))

    def resealed(self, body: str, now: float) -> str:
        """Does the same for the secrets in a job's message."""
        job = envelope.read(body)
        if not (sealed := job.extras.sealed):
            extras = self.seal(job.type, job.payload or "{}", job.extras)
            changes = {
                name: getattr(extras, name) for name in ("headers", "exact", "needs", "sealed")
            }
            return envelope.rewrite(body, now, {"payload": ""}, **changes)
        rotated = self.rotated(sealed)
        return body if rotated == sealed else envelope.rewrite(body, now, {}, sealed=rotated)

    def seal(self, name: str, payload: str, extras: Extras) -> Extras:
        """Returns the extras of a job whose own payload is then to be empty."""
        sealed = self.encrypt(text.dump(_Secrets(name, payload, extras.headers, extras.exact)))
        needs = [*extras.needs, ENCRYPTED]
        return replace(extras, headers=None, exact=None, needs=needs, sealed=sealed)

    def open(self, job: Envelope) -> Envelope:
        """A job that is not encrypted comes back as it is. It raises as `decrypt` does."""
        if not (sealed := job.extras.sealed):
            return job
        plain = self.decrypt(sealed) if is_token(sealed) else ""
        if not plain or (secrets := msgspec.json.decode(plain, type=_Secrets)).type != job.type:
            raise ArgumentError(
                "Its encrypted part does not belong to it, so it cannot be trusted."
            )
        extras = replace(job.extras, headers=secrets.headers, exact=secrets.exact)
        return Opened(job.id, job.type, secrets.payload, job.retry_count, extras, job.caller, self)

    def shown(self, body: str, now: float) -> str:
        """Returns a message's body for people to read: decrypted if it can be, or else as it is."""
        if "enc1:" not in body:
            return body
        try:
            job = self.open(envelope.read(body))
            error = self.decrypt(job.extras.error) if job.extras.error else None
        except SuishaError:
            return body
        extras = {"headers": job.extras.headers, "exact": job.extras.exact, "error": error}
        return envelope.rewrite(body, now, {"payload": job.payload}, sealed=None, **extras)


def _id_of(key: str) -> str:
    return hashlib.sha256(b"suisha key id" + base64.urlsafe_b64decode(key)).hexdigest()[:8]
