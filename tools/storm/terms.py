"""What the program under test and the campaign agree on."""

QUEUES = {
    "jobs": "jobs-dead",
    "limited": "limited-dead",
    "ordered.fifo": "ordered-dead.fifo",
    "events": "events-dead",
    "celery": "celery-dead",
}
TICKS = "ticks"
"""The schedules' queue, which is never empty for long."""
SCHEDULES = range(11)
"""The first is declared, and the others are made at run time."""
SKEW = 1
"""Seconds by which one worker's clock is ahead, and another's is behind."""
LIMIT = 2
KEPT = 60
"""Seconds for which the store keeps a success, so that it soon reaches its full size."""
PATIENCE = 10
"""Seconds, in place of an hour, for which an old worker lets a job wait for a newer one."""
HOLD = "hold"
"""While this file exists, the workers are too far behind, and the producers wait."""


def tenant_of(number: int) -> int:
    return number // 10 % 5
