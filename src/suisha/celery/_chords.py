"""Keeps a chord's body from being lost with a process that was killed as it sent it.

From Celery 5.7, the Redis backend has the last task of a header claim the chord, for about 20
seconds, before it sends the body. A rerun that finds the dead process's claim sends nothing, and
Celery acknowledges it all the same. It also acknowledges a killed task whose result is stored.
"""

import time
from typing import Any

from .._worker.shutdown import TICK, Shutdown


def rerun_delay(request: Any, shutdown: Shutdown) -> float | None:
    """Returns when the task must run again, if its chord is complete and has not sent its body.

    It waits while the chord is claimed, since the claim's owner may be alive and sending. If a
    shutdown ends that wait, the delay outlasts the claim, as Celery's worker may get the rerun.
    """
    # Celery's cached properties each take a lock that all threads share, so most tasks read none.
    if not ((group := request.request_dict.get("group")) and request.chord):
        return None
    if not hasattr(backend := request.task.backend, "_chord_claim_extend_script"):
        return None
    claim, size, growth, parts = (backend.get_key_for_group(group, f".{key}") for key in "cstd")
    while True:
        with backend.client.pipeline() as reads:
            reads.mget(size, growth).scard(parts).ttl(claim)
            (first, added), ended, claim_left = reads.execute()
        # The size is deleted once the body has been sent, or the chord has failed.
        if not first or ended != int(first) + int(added or 0):
            return None
        if claim_left < 0 or time.monotonic() > (shutdown.cut_off or float("inf")) - 1:
            return max(int(claim_left), 0) + 1
        time.sleep(TICK)
