"""A declared queue."""

import math

from .._core import checks, sqs
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.specs import QueueSpec
from .wiring import Wiring


class Queue:
    """What `app.queue` returns."""

    def __init__(self, wiring: Wiring, name: str) -> None:
        self._wiring = wiring
        self._name = name

    def __repr__(self) -> str:
        return f'<Queue "{self._name}">'

    @property
    def name(self) -> str:
        return self._name


def spec_of(
    name: str,
    dead_letters: str | None,
    visibility: Duration | None,
    concurrency: int | None,
    weight: float,
) -> QueueSpec:
    if dead_letters == name:
        raise ConfigError(f'Queue "{name}" cannot be its own dead-letter queue.')
    if not isinstance(weight, int | float) or not 0 < weight < math.inf:
        raise ConfigError(f"weight={weight!r} must be a number above 0.")
    if visibility is not None:
        visibility = checks.seconds("visibility", visibility, least=1, most=sqs.MAX_VISIBILITY)
    return QueueSpec(
        name=checks.queue_name(name),
        dead_letters=None if dead_letters is None else checks.queue_name(dead_letters),
        visibility=None if visibility is None else math.ceil(visibility),
        concurrency=None if concurrency is None else checks.count("concurrency", concurrency),
        weight=weight,
    )
