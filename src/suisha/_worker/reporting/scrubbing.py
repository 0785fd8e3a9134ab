"""Takes a run's redacted arguments out of every event that Sentry makes in its scope."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from ..._telemetry import sentry
from ..._wire import redaction
from ..._wire.redaction import MASK
from ..inflight import InFlight

_USERS_OWN = {"contexts", "data", "extra", "params", "tags", "user", "vars"}
"""Under these keys the program chooses the names, which may be those of redacted arguments."""
_OF_A_TRACE = {"trace_id", "span_id", "parent_span_id", "dynamic_sampling_context"}
"""Sentry keeps these among the program's own contexts."""
_SENTRYS_OWN = _OF_A_TRACE | {
    "event_id", "level", "type", "platform", "release", "environment", "sdk", "modules",
    "transaction_info",
}  # fmt: skip
"""A secret such as 1234 may occur in these by chance, and Sentry would refuse them if altered."""
_FIELD_IN_A_REPR = re.compile(r"""(?<![\w-])([\w-]++)(?:=|['"]:)""")
_DEEPEST = 30


class Scrubber:
    """An event processor. It drops an event that it cannot clean."""

    def __init__(self, messages: Sequence[InFlight]) -> None:
        self._messages = messages
        self._names = handler.redact if (handler := messages[0].handler) else ()

    def __call__(self, event: dict[str, Any], _hint: object) -> dict[str, Any] | None:
        with sentry.harmless():
            sentry.attach_stack(event)
            _drop_own_variables(event)
            return self._clean(event, False, ()) if self._names else event
        return None

    @cached_property
    def _secrets(self) -> redaction.Redacted:
        each = (redaction.redact(held.arguments, self._names) for held in self._messages)
        return redaction.merged(each)

    @cached_property
    def _is_redacted(self) -> Callable[[str], bool]:
        return redaction.matcher(self._names)

    def _clean(self, value: Any, is_users: bool, within: tuple[int, ...]) -> Any:
        """It copies, since an event shares its breadcrumbs and extras with the program."""
        if len(within) > _DEEPEST or id(value) in within:
            return MASK
        inside = (*within, id(value))
        if isinstance(value, Mapping):
            return dict(self._entry(*item, is_users, inside) for item in value.items())
        if isinstance(value, list | tuple | set | frozenset):
            return [self._clean(each, is_users, inside) for each in value]
        if isinstance(value, str):
            return self._text(value, is_users)
        if not is_users or value is None or isinstance(value, bool | datetime):
            return value
        words = sentry.sdk().utils.safe_repr(value)
        return value if (clean := self._text(words, is_users)) == words else clean

    def _entry(
        self, key: Any, value: Any, is_users: bool, within: tuple[int, ...]
    ) -> tuple[Any, Any]:
        if key in (_OF_A_TRACE if is_users else _SENTRYS_OWN):
            return key, value
        if not is_users:
            return key, self._clean(value, key in _USERS_OWN, within)
        name = self._secrets.scrub(str(key))
        return name, MASK if self._is_redacted(str(key)) else self._clean(value, True, within)

    def _text(self, words: str, is_users: bool) -> str:
        """An object with a redacted field is hidden whole, as short values are not looked for."""
        if is_users and any(map(self._is_redacted, _FIELD_IN_A_REPR.findall(words))):
            return MASK
        return self._secrets.scrub_pieces(words)


def _drop_own_variables(event: dict[str, Any]) -> None:
    """Suisha's frames hold raw messages, and not only this run's."""
    for part in ("exception", "threads"):
        for each in event.get(part, {}).get("values", ()):
            trace = each.get("stacktrace")
            for frame in trace.get("frames", ()) if isinstance(trace, dict) else ():
                if sentry.is_own(frame):
                    frame.pop("vars", None)
