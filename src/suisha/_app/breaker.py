"""A circuit breaker, as a user declares it."""

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.retry import Kinds, checked_kinds


class Breaker:
    """Holds a handler's messages back while what it calls is down. They use no attempts meanwhile.

    After `failures` errors in a row that are instances of `on`, nothing starts for `cool` seconds.
    One message is then let through as a trial. Each process keeps its own count, and handlers whose
    breakers have the same `name` share one.
    """

    def __init__(
        self,
        *,
        failures: int = 5,
        cool: Duration = 30,
        on: Kinds = Exception,
        name: str | None = None,
    ) -> None:
        if name is not None and not (isinstance(name, str) and name.isprintable()):
            raise ConfigError(f"name={name!r} must be a string.")
        self._failures = checks.count("failures", failures)
        self._cool = checks.seconds("cool", cool, least=0.001)
        self._on = checked_kinds(on)
        self._name = name
