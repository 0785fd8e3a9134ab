"""The handle of an enqueued job, which gives its status and result."""

import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from .._core import checks, io
from .._core.checks import Duration
from .._core.errors import SuishaError
from .._core.records import Status
from .._core.running import running
from .wiring import Wiring

if TYPE_CHECKING:
    from .._admin.records import Records
    from .._stores.entries import Detail

T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

_HARNESS_PATIENCE = 2

if TYPE_CHECKING:
    _AwaitHint = object
else:

    class _NotAwaitable(type):
        """Hides `__await__` from `inspect.isawaitable`, so that only an explicit `await` fails.

        Frameworks await what a callback returns if `isawaitable` says so. It looks for `__await__`
        through `__mro__`. `await` itself does not, so it still finds the method with the hint.
        """

        @property
        def __mro__(cls):
            return tuple(each for each in type.mro(cls) if "__await__" not in vars(each))

    class _AwaitHint(metaclass=_NotAwaitable):
        __slots__ = ()

        def __await__(self):
            raise TypeError(
                "A JobHandle cannot be awaited, and its job has been sent already. To send from "
                "async code, write: await job.aenqueue(...). For the result: await handle.aresult()"
            )


class JobHandle(_AwaitHint, Generic[R_co]):
    """Refers to one enqueued job, so that you can follow it, cancel it or get its result.

    Its methods need a store. Keep its `id`, and `job.handle(id)` makes the handle again.
    """

    __slots__ = ("_decode", "_diversion", "_wiring", "id", "name", "queue")

    def __init__(
        self, id: str, name: str, queue: str, wiring: Wiring, decode: Callable[[str, Any], Any]
    ) -> None:
        self.id, self.name, self.queue = id, name, queue
        self._wiring = wiring
        self._diversion = wiring.diversion
        self._decode = decode

    if not TYPE_CHECKING:
        __getattr__ = checks.hinting(get="result()", state="status()", revoke="cancel()")

    def __repr__(self) -> str:
        return f'<JobHandle {self.name} {self.id} on "{self.queue}">'

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobHandle) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def status(self) -> Status | None:
        """Return the job's status, or None if it has no record or the record has expired."""
        return io.run(self._status())

    async def astatus(self) -> Status | None:
        """The async form of `status`."""
        return await io.arun(self._status())

    def cancel(self) -> bool:
        """Cancel the job. Return False if it had already finished."""
        return io.run(self._cancel())

    async def acancel(self) -> bool:
        """The async form of `cancel`."""
        return await io.arun(self._cancel())

    @overload
    def result(self: "JobHandle[Awaitable[T]]", *, timeout: Duration | None = None) -> T: ...

    @overload
    def result(self, *, timeout: Duration | None = None) -> R_co: ...

    def result(self, *, timeout: Duration | None = None) -> Any:
        """Wait for the job to finish, and return what it returned.

        Raises `JobFailed` or `JobCancelled` if it ended that way, and `TimeoutError` if `timeout`
        passes first.
        """
        with self._waiting():
            return self._decoded(io.run(self._result(timeout)))

    @overload
    async def aresult(self: "JobHandle[Awaitable[T]]", *, timeout: Duration | None = None) -> T: ...

    @overload
    async def aresult(self, *, timeout: Duration | None = None) -> R_co: ...

    async def aresult(self, *, timeout: Duration | None = None) -> Any:
        """The async form of `result`."""
        with self._waiting():
            return self._decoded(await io.arun(self._result(timeout)))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        """Tell the worker that a handler is waiting, so that it can warn of a deadlock."""
        if context := running.get(None):
            context._awaited_queue = self.queue
        try:
            yield
        finally:
            if context:
                context._awaited_queue = None

    @property
    def _records(self) -> "Records":
        from .._admin.records import Records

        self._check_harness()
        return Records(self._wiring.storage("A job's handle"), self._wiring.clock)

    def _check_harness(self) -> None:
        if self._diversion not in (None, self._wiring.diversion):
            raise SuishaError("This job has gone with its harness. Ask inside the harness's block.")

    def _status(self) -> Coroutine[Any, Any, Status | None]:
        return self._records.status(self.id)

    def _cancel(self) -> Coroutine[Any, Any, bool]:
        return self._records.cancel(self.id, self.queue, self.name)

    def _result(self, timeout: Duration | None) -> Coroutine[Any, Any, "Detail"]:
        seconds = None if timeout is None else checks.seconds("timeout", timeout)
        if self._wiring.diversion and seconds is None:
            hint = " In a harness nothing runs by itself: call h.run() first."
            return self._records.result(self.id, _HARNESS_PATIENCE, hint)
        return self._records.result(self.id, seconds)

    def _decoded(self, detail: "Detail") -> Any:
        return None if detail.result is None else self._decode(detail.result, detail.exact)
