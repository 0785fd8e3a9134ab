"""Keeps a chord's body from being lost with a process that was killed as it sent it.

Celery's Redis backend, from 5.7, has the last task of a header claim the chord before it sends the
body. A rerun that finds the claim standing sends nothing, and its message would be deleted. So a
task waits until such a claim is either finished or has lapsed, which takes about 20 seconds.
"""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from celery.exceptions import SoftTimeLimitExceeded

from ._publishing import acks_late

_LOOK_EVERY = 0.1


def guard(celery: Any) -> None:
    kind = type(celery.backend)
    if hasattr(kind, "_chord_claim_extend_script"):
        finish_part = kind.on_chord_part_return
        if finish_part.__module__ != __name__:
            kind.on_chord_part_return = _outlasting_claims(finish_part)


def _outlasting_claims(finish_part: Callable[..., Any]) -> Callable[..., Any]:
    def on_chord_part_return(backend: Any, request: Any, *args: Any, **options: Any) -> Any:
        if not (acks_late.get() and request.group):
            return finish_part(backend, request, *args, **options)
        while True:
            # It looks beforehand too, since a claim could lapse between the call and a later look.
            was_claimed = _is_claimed(backend, request.group)
            answer = finish_part(backend, request, *args, **options)
            if not (was_claimed or _is_claimed(backend, request.group)):
                return answer
            with contextlib.suppress(SoftTimeLimitExceeded):
                time.sleep(_LOOK_EVERY)

    return on_chord_part_return


def _is_claimed(backend: Any, group: str) -> bool:
    """The key of the chord's size goes when its body is sent, or when it fails."""
    keys = [backend.get_key_for_group(group, suffix) for suffix in (".c", ".s")]
    claim, size = backend.client.mget(keys)
    return bool(size) and claim not in (None, b"done", "done")
