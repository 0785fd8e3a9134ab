"""How a run reaches its thread or its event loop, so that its logic is written once."""

import abc
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from msgspec import Struct

from ..._core.outcomes import Outcome
from ..decisions import Pause

T = TypeVar("T")


class Unwind(BaseException):
    """Ends a run of the function. It is no `Exception`, so that `except Exception` lets it pass."""


class Stop(Exception):
    """The run is not to go on. It is raised inside Suisha, and reaches the function as `Unwind`."""

    def __init__(self, outcome: Outcome, pause: Pause | None = None) -> None:
        self.outcome, self.pause = outcome, pause


class Attempt(Struct, frozen=True):
    """One call of a step's function."""

    step: str
    number: int
    function: Callable[..., Any]
    call: Callable[[], Any]
    timeout: float | None


class Door(abc.ABC):
    """As it stands, it suits a function that does one thing at a time."""

    busy = 0
    """How many of the flow's calls are under way."""

    @abc.abstractmethod
    async def io(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the I/O thread."""

    @abc.abstractmethod
    async def call(self, attempt: Attempt) -> object:
        """Calls a step's function inside the middleware."""

    def misuse(self, waits: bool) -> str:
        """Returns why the flow cannot be called from here, if it cannot."""
        return ""

    def may_start(self, function: Callable[..., Any] | None) -> bool:
        """Whether there is time for that step, or with None for more work of the flow's own."""
        return True

    def interruption(self) -> Outcome | None:
        """If the run has been cut short, which makes a step's error meaningless, its outcome."""
        return None

    async def in_turn(self, order: float) -> None:  # noqa: B027
        """Waits until the steps beside this one, which ended before it, have been replayed."""

    def enter(self) -> None:
        self.busy += 1

    def leave(self) -> None:
        self.busy -= 1

    async def quiet(self) -> None:  # noqa: B027
        """Waits until the steps that run side by side have ended."""

    async def unwind(self) -> NoReturn:
        raise Unwind

    @property
    def may_be_swallowed(self) -> bool:
        """Whether only the function's own code could have kept the unwinding from ending it."""
        return True
