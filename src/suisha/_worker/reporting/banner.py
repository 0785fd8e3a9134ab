"""What a worker says as it starts: where it is, what it runs, and what looks wrong."""

import logging
import os
from collections.abc import Sequence

from ..._core.outcomes import SUSPECT_AFTER
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import QueueInfo, name_in

log = logging.getLogger("suisha")


def announce(
    whereabouts: str,
    concurrency: int,
    plan: Plan,
    queues: Sequence[tuple[QueueSpec, QueueInfo, int]],
) -> None:
    """Each queue comes with its settings and the length of its lease."""
    log.info("Worker %d, concurrency %d. Broker: %s", os.getpid(), concurrency, whereabouts)
    for queue, _, lease in queues:
        facts = [
            name_in(queue.address) != queue.name and f"really {queue.address}",
            f"lease {lease} s",
            queue.concurrency and f"concurrency {queue.concurrency}",
            queue.weight != 1 and f"weight {queue.weight:g}",
            queue.blocks and "blocks on failure",
            queue.dead_letters and f"dead letters to {name_in(queue.dead_letters)}",
        ]
        names = [each.name for each in plan.handlers_on(queue.name) if not each.executor]
        handlers = ", ".join(names + ["any of the tasks"] * bool(queue.read_foreign))
        described = ", ".join(str(fact) for fact in facts if fact)
        log.info('Queue "%s" (%s): %s', queue.name, described, handlers or "any job sent here")
    for queue, info, _ in queues:
        _warn_about(queue, info, plan.most_attempts(queue.name))
    own = [each for each in (*plan.jobs.values(), *plan.consumers) if not each.executor]
    unwrapped = [each.name for each in own if not each.is_async]
    for wrapper in plan.middleware:
        if wrapper.is_async and unwrapped and not wrapper.is_own:
            log.info("Middleware %s is async, so it skips %s.", wrapper.name, ", ".join(unwrapped))


def _warn_about(queue: QueueSpec, info: QueueInfo, attempts: int) -> None:
    name = queue.name
    if queue.blocks:
        if info.max_receives:
            log.warning(
                'Queue "%s" blocks on failure, but its redrive policy will still move a message '
                "aside after %d receives, and its group will go on without it.",
                *(name, info.max_receives),
            )
        return
    if not queue.dead_letters:
        log.warning(
            'Queue "%s" has no dead-letter queue, so a message that fails for good will keep '
            "coming back until retention ends. Run: %s",
            *(name, queue.create_command),
        )
    if info.max_receives and info.max_receives <= attempts + SUSPECT_AFTER:
        log.warning(
            'The redrive policy of queue "%s" moves a message after %d receives, which is too '
            "tight for %d attempts: restarts and hand-backs count as receives too. "
            "Raise its maxReceiveCount to 100.",
            *(name, info.max_receives, attempts),
        )
