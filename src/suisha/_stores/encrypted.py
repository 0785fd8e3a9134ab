"""Encrypts what a record says of a job's data.

Each text stays JSON, with its secret keys moved into `sealed`, so that a process without the key,
or of an earlier release, still reads the rest.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from .._core.errors import SuishaError
from .._wire.encryption import Keyring
from . import entries
from .documents import Document, Put
from .protocol import Count, Stored, Update
from .statistics import errors
from .workflows import Store

_SECRET = (
    "arguments",
    "headers",
    "exact",
    "result",
    "no_result",
    "error",
    "traceback",
    "progress",
    "message",
)
_UNREADABLE = Raw(b'"It is encrypted with a key that this process does not have."')
_split = msgspec.json.Decoder(dict[str, Raw]).decode


def sealed(entry: str, keyring: Keyring) -> str:
    fields = _split(entry) if entry and keyring else {}
    if not (secrets := {name: fields.pop(name) for name in _SECRET if name in fields}):
        return entry
    # A reader without the key must not take a gap for the real value.
    if "arguments" in secrets:
        secrets["altered"], fields["altered"] = fields.get("altered", Raw(b"false")), Raw(b"true")
    if "result" in secrets or "no_result" in secrets:
        secrets.setdefault("no_result", Raw(b'""'))
        fields["no_result"] = _UNREADABLE
    return entries.dump(fields | {"sealed": keyring.encrypt(entries.dump(secrets))})


def opened(entry: str, keyring: Keyring) -> str:
    if '"sealed":"enc1:' not in entry:
        return entry
    try:
        fields = _split(entry)
        secrets = keyring.decrypt(msgspec.json.decode(fields.pop("sealed"), type=str))
    except (SuishaError, KeyError, ValueError):
        return entry
    return entries.dump(fields | _split(secrets))


class EncryptedRecords:
    """Stands for a store, and passes on all but records, and the examples of errors."""

    def __init__(self, store: Store, keyring: Keyring) -> None:
        self._store, self._keyring = store, keyring

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        def seal(update: Update) -> Update:
            texts = {name: getattr(update, name) for name in ("head", "detail", "attempt")}
            return replace(
                update, **{name: sealed(text, self._keyring) for name, text in texts.items()}
            )

        await self._store.write(list(map(seal, updates)), counts)

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        found = await self._store.read(ids, now)
        for each in filter(None, found):
            texts = [
                opened(text, self._keyring) for text in (each.head, each.detail, *each.attempts)
            ]
            each.head, each.detail, *each.attempts = texts
        return found

    async def put_documents(self, puts: Sequence[Put]) -> list[bool]:
        return await self._store.put_documents(
            [
                replace(put, value=sealed(put.value, self._keyring))
                if put.kind == errors.KIND
                else put
                for put in puts
            ]
        )

    async def read_documents(self, keys: Sequence[tuple[str, str]]) -> list[Document | None]:
        found = zip(keys, await self._store.read_documents(keys), strict=True)
        return [
            replace(each, value=opened(each.value, self._keyring))
            if each and kind == errors.KIND
            else each
            for (kind, _), each in found
        ]
