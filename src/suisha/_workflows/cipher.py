"""Encrypts a workflow's state and values on their way to the store, if the app has keys."""

import logging

from msgspec.structs import replace

from .._core.errors import StoreError, SuishaError
from .._stores.workflows import Arrival, Change, Header, Page, Receipt
from .._wire.encryption import Keyring, is_token

log = logging.getLogger("suisha")


class Cipher:
    """What it cannot decrypt raises `StoreError`, so the workflow waits as in an outage."""

    def __init__(self, keyring: Keyring | None) -> None:
        self._keyring = keyring or Keyring()
        self._reported: set[str] = set()

    def change(self, change: Change) -> Change:
        if not self._keyring:
            return change
        encrypt = self._keyring.encrypt
        items = [(name, key, encrypt(value)) for name, key, value in change.items]
        return replace(change, state=change.state and encrypt(change.state), items=items)

    def arrival(self, arrival: Arrival) -> Arrival:
        return (
            replace(arrival, value=self._keyring.encrypt(arrival.value))
            if self._keyring
            else arrival
        )

    def page(self, page: Page) -> Page:
        return Page(
            self._header(page.header), page.length, page.start, list(map(self._plain, page.values))
        )

    def receipt(self, receipt: Receipt) -> Receipt:
        header = self._header(receipt.header)
        return receipt if header is receipt.header else replace(receipt, header=header)

    def readable(self, found: list[tuple[str, Header]]) -> list[tuple[str, Header]]:
        """The others are left for a process that has their key."""
        opened = []
        for id, header in found:
            try:
                opened.append((id, replace(header, state=self._plain(header.state))))
            except StoreError:
                continue
        return opened

    def _header(self, header: Header | None) -> Header | None:
        return (
            replace(header, state=self._plain(header.state))
            if header and is_token(header.state)
            else header
        )

    def _plain(self, text: str) -> str:
        try:
            return self._keyring.decrypt(text)
        except SuishaError as error:
            if (words := f"A workflow's state cannot be read. {error}") not in self._reported:
                self._reported.add(words)
                log.error("%s", words)
            raise StoreError(words) from None
