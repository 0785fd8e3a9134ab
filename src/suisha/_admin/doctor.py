"""Checks the set-up against the app. It reads settings and counts, and receives nothing."""

import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from .._core import io, outcomes, sqs
from .._core.errors import BrokerError, StoreError
from .._core.specs import Plan, QueueSpec
from .._core.sqs import QueueInfo
from .._telemetry.logs import span
from .._worker.services import Services
from . import serving

_PATIENCE = 3
_WORST_SKEW = 5
_LONG_VISIBILITY = 6 * 900
"""What the longest Lambda function needs."""


class Finding(Struct, frozen=True):
    """The result of one of the doctor's checks."""

    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str
    """What was found, and how to fix it if it needs fixing."""


async def examine(plan: Plan, services: Services) -> list[Finding]:
    found = [f async for f in _broker(plan, services)] + await _store(plan, services)
    if services.keyring:
        found.append(Finding("ok", "encryption", _encryption(services.keyring.ids)))
    for extension in services.extensions:
        found += [Finding(*each) for each in await io.offload(extension.examine)]  # type: ignore[arg-type]
    return found


def _encryption(keys: Sequence[str]) -> str:
    older = f", and can also be read with {', '.join(keys[1:])}" if keys[1:] else ""
    return (
        f"Jobs are encrypted with the key {keys[0]}{older}. Remote jobs, queue.send and Celery "
        "tasks stay plain, since other programs read them."
    )


async def _broker(plan: Plan, services: Services) -> AsyncIterator[Finding]:
    broker = services.broker
    try:
        try:
            await services.outage.outlast(partial(broker.queues, "suisha-doctor"), _PATIENCE)
        except BrokerError as error:
            if error.code != "AccessDenied":  # A denial shows that AWS knows the caller.
                raise
        yield Finding("ok", "broker", await broker.whereabouts())
    except BrokerError as error:
        yield Finding("problem", "broker", str(error))
        return
    if abs(skew := broker.clock_skew()) > _WORST_SKEW:
        text = f"It is {span(abs(skew))} off AWS's, so delays and schedules are too. Turn on NTP."
        yield Finding("problem", "clock", text)
    if not plan.queues:
        yield Finding("warning", "queues", "None was checked. Give --app module:name.")
    idle = await _idle(plan, services)
    for queue in plan.queues:
        found = [each async for each in _queue(queue, plan, services)]
        found += [("warning", idle[queue.name])] if queue.name in idle else []
        for level, text in found or [("ok", "Its settings are sound.")]:
            yield Finding(level, f"queue {queue.name}", text)  # type: ignore[arg-type]


async def _idle(plan: Plan, services: Services) -> dict[str, str]:
    """Returns a warning for each queue that has messages waiting and may have no worker."""
    waiting, said = {}, {}
    for queue in plan.queues:
        with contextlib.suppress(BrokerError):  # The check of its settings reports that.
            depth = await services.broker.depth(queue.address)
            if depth.ready and not depth.in_flight:
                waiting[queue.name] = depth.ready
    if waiting and services.storage:
        await services.storage.broadcasts.sync()
    unserved = await serving.unserved(waiting, plan, services)
    for queue in plan.queues:
        name, is_handled = queue.name, bool(plan.handlers_on(queue.name))
        may_get_jobs = queue.is_declared and plan.jobs
        ready = waiting.get(name, 0)
        count = f"{ready:,} message{'s' * (ready != 1)} waiting"
        unnamed = f"No handler names this queue, so a worker polls it only if given -q {name}."
        if name in unserved:
            fix = f"Start a worker, or add -q {name} to one." if is_handled else unnamed
            said[name] = (
                f"It has {count}, and no worker serves it. {fix} Lambda, drains and streams are "
                f"not listed as workers, but none has run its messages in {span(serving.LATELY)}."
            )
        elif name in waiting and may_get_jobs and not (is_handled or services.storage):
            unknown = "Without a store, it is not known whether any worker does."
            said[name] = f"It has {count}, and none in flight. {unnamed} {unknown}"
    return said


async def _queue(
    queue: QueueSpec, plan: Plan, services: Services
) -> AsyncIterator[tuple[str, str]]:
    async def describe(address: str) -> QueueInfo:
        return await services.outage.outlast(partial(services.broker.describe, address), _PATIENCE)

    try:
        info = await describe(queue.address)
        if not plan.handlers_on(queue.name):
            return  # The other settings matter only to the app that consumes it.
        target = None if queue.blocks else queue.dead_letters or info.dead_letters
        dead = await describe(target) if target else None
    except BrokerError as error:
        yield "problem", str(error)
        return
    for each in _settings(queue, info, dead, plan.most_attempts(queue.name)):
        yield each


def _settings(
    queue: QueueSpec, info: QueueInfo, dead: QueueInfo | None, attempts: int
) -> Iterator[tuple[str, str]]:
    if queue.blocks and info.max_receives:
        yield (
            "problem",
            "It blocks on failure, but has a redrive policy. Remove that.",
        )
    elif not queue.blocks and not dead:
        yield (
            "problem",
            "It has no dead-letter queue, so failures keep coming back. "
            f"Run: {queue.create_command}",
        )
    elif info.max_receives and info.max_receives <= attempts + outcomes.GIVE_UP_AT:
        tight = info.max_receives <= attempts + outcomes.SUSPECT_AFTER
        yield (
            "problem" if tight else "warning",
            f"Its redrive policy moves a message after {info.max_receives} receives, which is too "
            f"tight for {attempts} attempts. Raise its maxReceiveCount to 100.",
        )
    most = sqs.DEAD_LETTER_QUEUE.retention
    if dead and dead.retention < most and dead.retention <= info.retention:
        yield (
            "problem",
            f"Its dead letters are kept for {span(dead.retention)}, and one that SQS moves keeps "
            f"its age, so may expire on arrival. Set their MessageRetentionPeriod to {most}.",
        )
    visibility = max(info.visibility, queue.visibility or 0)
    if visibility > max(_LONG_VISIBILITY, queue.foreign_visibility or 0):
        yield (
            "warning",
            f"Its visibility timeout is {span(visibility)}, and a crash can hide messages for that "
            "long. Workers renew their leases, so 60 s is enough.",
        )


async def _store(plan: Plan, services: Services) -> list[Finding]:
    if storage := services.storage:
        try:
            await storage.link.ask(lambda store: store.write([], []), insist=True)
            advice = await storage.link.ask(lambda store: store.advice(), insist=True)
        except StoreError as error:
            return [Finding("problem", "store", f"{error} Check SUISHA_STORE, and the server.")]
        warnings = [Finding("warning", "store", text) for text in advice]
        return [Finding("ok", "store", storage.link.store.whereabouts()), *warnings]
    if needy := [h.name for h in (*plan.jobs.values(), *plan.consumers) if h.needs_store]:
        text = f"There is none, and {', '.join(needy)} cannot run without. Set SUISHA_STORE."
        return [Finding("problem", "store", text)]
    return [Finding("ok", "store", "None is set, and no handler needs one.")]
