"""What a worker says as it starts: where it is, what it runs, and what looks wrong."""

import logging
import os

from .._core.specs import Plan
from .._core.sqs import QueueInfo, name_in
from .line import Line

log = logging.getLogger("suisha")


def announce(
    whereabouts: str, concurrency: int, plan: Plan, lines: list[tuple[Line, QueueInfo]]
) -> None:
    log.info("Worker %d, concurrency %d. Broker: %s", os.getpid(), concurrency, whereabouts)
    for line, _ in lines:
        queue = line.queue
        facts = [
            name_in(queue.address) != queue.name and f"really {queue.address}",
            f"lease {line.leases.seconds} s",
            queue.concurrency and f"concurrency {queue.concurrency}",
            queue.weight != 1 and f"weight {queue.weight:g}",
            queue.dead_letters and f"dead letters to {name_in(queue.dead_letters)}",
        ]
        handlers = ", ".join(handler.name for handler in plan.handlers_on(queue.name))
        described = ", ".join(str(fact) for fact in facts if fact)
        log.info('Queue "%s" (%s): %s', queue.name, described, handlers or "any job sent here")
    for line, info in lines:
        _warn_about(line, info, plan.most_attempts(line.queue.name))
    unwrapped = [job.name for job in plan.jobs.values() if not job.is_async]
    for wrapper in plan.middleware:
        if wrapper.is_async and unwrapped:
            log.info("Middleware %s is async, so it skips %s.", wrapper.name, ", ".join(unwrapped))


def _warn_about(line: Line, info: QueueInfo, attempts: int) -> None:
    name = line.queue.name
    if not line.queue.dead_letters:
        log.warning(
            'Queue "%s" has no dead-letter queue, so a message that fails for good will keep '
            "coming back until retention ends. Run: suisha queues create",
            name,
        )
    if info.max_receives and info.max_receives <= attempts:
        log.warning(
            'The redrive policy of queue "%s" moves a message after %d receives, which is too '
            "tight for %d attempts: restarts and hand-backs count as receives too. "
            "Raise its maxReceiveCount to 100.",
            *(name, info.max_receives, attempts),
        )
