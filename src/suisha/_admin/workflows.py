"""What an operator or a handle can do to a workflow. Its state decides, and its record follows."""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from .._core import checks, io
from .._core.errors import ArgumentError, ConfigError, SuishaError
from .._core.records import FINISHED, Status, StepRecord
from .._stores.entries import Detail, bucket_in
from .._stores.protocol import Stored
from .._stores.workflows import Query
from .._wire import text
from .._wire.envelope import WORKFLOW, Envelope
from .._wire.values import codec, fidelity
from .._wire.values.codec import BAD_VALUE
from .._worker.inflight import Saved
from .._worker.services import Services
from .._workflows import events, messages, reading, waking
from .._workflows.backend import backend_of
from .._workflows.history import is_name
from .._workflows.state import MAX_NAME
from .._workflows.values import Signal, checked_size
from .decoding import head_in, was_unknown
from .records import Records, has_finished

T = TypeVar("T")

_PATIENCE = 5
"""For how many seconds a retry waits for a run to let go of the workflow."""


class Workflows(Records):
    """Lives on the I/O thread. Until its first run, a workflow has only a record, as any job.

    One that no worker could read has not ended, since a redrive starts it.
    """

    def __init__(self, services: Services) -> None:
        assert services.storage
        super().__init__(services.storage, services.clock)
        self._ports = backend_of(services)

    async def is_one(self, id: str) -> bool:
        stored = await self.read(id)
        if stored and (head := head_in(stored)) and (head.is_workflow or not head.altered):
            return head.is_workflow
        return bool((await self._ports.read(Query(id))).header)

    async def status(self, id: str) -> Status | None:
        view = await reading.view(self._ports, id)
        return view.status if view else await super().status(id)

    async def steps(self, id: str) -> list[StepRecord]:
        return await reading.steps(self._ports, id)

    async def cancel(self, id: str, queue: str = "", name: str = "") -> bool:
        stored, view = await self.read(id), await reading.view(self._ports, id)
        has_ended = not view and stored and has_finished(stored) and not was_unknown(stored)
        if has_ended or not await events.cancel(self._ports, id):
            return False
        queue, name = (view.state.queue, view.state.name) if view else (queue, name)
        await self._record_cancellation(id, stored, queue, name)
        return True

    async def signal(
        self, id: str, name: str, value: Saved, key: str | None, *, is_expected: bool = False
    ) -> None:
        """`is_expected` says that it has been enqueued, though it may not have been sent yet."""
        header = (await self._ports.read(Query(id))).header
        if not (header and header.state):
            stored = await self.read(id)
            status = stored and not was_unknown(stored) and bucket_in(stored.bucket).status
            if status in FINISHED:
                raise SuishaError(f'Signal "{name}" was not sent, since {id} has ended: {status}.')
            if not header and (head_in(stored).is_workflow if stored else is_expected):
                await events.expect(self._ports, id)
        await events.signal(self._ports, id, name, value, key)

    async def awaited_signal(self, id: str) -> str | None:
        view = await reading.view(self._ports, id)
        return view.state.signal if view else None

    async def retry(self, id: str, stored: Stored) -> Callable[[], Awaitable[object]] | None:
        """Has a workflow go on, or its parent run a child again. It raises if that is not safe.

        For a workflow, it returns the call that wakes it.
        """
        if parent := head_in(stored).parent:
            await _patiently(partial(events.retry_child, self._ports, *parent))
            return None
        _, header = await _patiently(partial(events.retry, self._ports, id))
        return partial(waking.wake_if_owed, self._ports, id, header)

    async def redrive(self, job: Envelope, generation: int) -> bool:
        """Does the same for a dead letter, and returns whether the letter is still to be sent."""
        parent = job.extras.parent
        if parent and generation > messages.generation_of(parent):
            await _patiently(partial(events.retry_child, self._ports, *parent.place))
            return False
        view = await reading.view(self._ports, job.id) if WORKFLOW in job.extras.needs else None
        if view or job.extras.wake:  # A wake-up whose state has expired would only die again.
            await _patiently(partial(events.retry, self._ports, job.id, generation))
        if generation == job.extras.generation and not (view and view.state.ending):
            await self._clear_failure(job.id)
        return True

    async def _clear_failure(self, id: str) -> None:
        """One that no worker could read keeps its generation, and within that no later write would
        rank above the failure. So its record starts again."""
        if (stored := await self.read(id)) and was_unknown(stored):
            _, queue, name = bucket_in(stored.bucket)
            await self._remove([id])
            self._storage.enqueued(id, "queued", queue, name, stored.head, 0)

    async def _ending(self, id: str, asked_at: float) -> tuple[Status | None, Detail | None]:
        if not (view := await reading.view(self._ports, id)):
            return await super()._ending(id, asked_at)
        if view.status == "success":
            saved = await reading.result(self._ports, id)
            return view.status, Detail(
                result=saved.json, exact=saved.notes, no_result=saved.problem
            )
        ending = view.state.ending
        is_over = view.status in FINISHED
        return view.status, Detail(error=ending.error if ending else "") if is_over else None


def checked_key(id: object) -> str | None:
    if id is not None and not is_name(id):
        raise ConfigError(
            f"id={id!r:.100} must be a string of 1 to {MAX_NAME} printable characters."
        )
    return None if id is None else str(id)


def parsed(typed: str) -> Any:
    """Reads a signal's value as an operator has typed it. Nothing at all means null."""
    try:
        return msgspec.json.decode(text.checked(typed).strip() or "null")
    except ValueError as error:
        raise ArgumentError(
            f"The signal was not sent, since its value is not JSON: {error}. Text needs double "
            'quotes, as in "yes" or {"approved": true}.'
        ) from None


def by_name(
    name: str, value: Any, workflow: str, own: codec.Own, awaited: Callable[[], str | None]
) -> Saved:
    """Checks plain JSON data against the signals of that name, if the program declares any."""
    if not is_name(name):
        raise ConfigError(f"{name!r:.100} is not a signal, nor the name of one.")
    declared = list(Signal._declared)
    try:
        saved = checked_size(Saved(fidelity.untyped_json(value, own)), name)
    except ArgumentError:
        raise
    except (*BAD_VALUE, msgspec.EncodeError) as error:
        raise ArgumentError(f'Signal "{name}" was not sent: {codec.explain(error)}.') from None
    misfit = None
    for signal in [each for each in declared if each.name == name]:
        try:
            signal._read(saved, own)
            return saved
        except BAD_VALUE as error:
            misfit = signal._misfit(error, workflow)
    if misfit:
        raise misfit
    if declared and name != awaited():
        names = sorted({each.name for each in declared})
        hint = checks.did_you_mean(name, names) or f" There are: {', '.join(names[:20])}."
        raise ConfigError(f'The app declares no signal "{name}".{hint}')
    return saved


async def _patiently(work: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            return await work()
        except events.Busy:
            if time.monotonic() > deadline:
                raise
        await io.sleep(0.1)
