"""The live checks of SQS. Each has queues of its own, so they can all run at once."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from ..._core.errors import BrokerError
from ..._core.sqs import Attribute, Delivery, Outgoing
from .checks import Steps, expect
from .scratch import Scratch

T = TypeVar("T")

_PATIENCE = 20
_LEASE = 10
"""Short enough that a message whose reply was lost comes back within the patience."""
_SHORT = 3
_SAMPLE = Outgoing(
    '{"text": "水車 <&> \\n 🌊"}',
    {"text": Attribute("String", "水車"), "bytes": Attribute("Binary", b"\0\xff")},
)


def checks(scratch: Scratch) -> dict[tuple[str, ...], Steps]:
    """Returns each check, under the subjects of its steps."""
    return {
        ("send", "receive"): _round_trip(scratch),
        ("renewal",): _renewal(scratch),
        ("delay",): _delay(scratch),
        ("FIFO order",): _order(scratch),
        ("dead letter", "redrive"): _dying(scratch),
    }


async def _round_trip(scratch: Scratch) -> Steps:
    queue = _Queue(scratch, await scratch.make("plain"))
    await queue.send(_SAMPLE)
    yield "SQS took a message with text and binary attributes."
    await queue.delete(_intact(await queue.next("The message")))
    yield "It arrived unchanged, and was deleted."


async def _renewal(scratch: Scratch) -> Steps:
    queue = _Queue(scratch, await scratch.make("renewal"))
    await queue.send(_SAMPLE)
    held = await queue.next("The message", lease=_SHORT)
    await queue.hide(held, 10 * _PATIENCE)
    until = time.monotonic() + _SHORT + 1
    while time.monotonic() < until:
        is_back = any(each.id == held.id for each in await queue.poll(wait=_SHORT + 1))
        expect(not is_back, "A message came back though its lease was renewed: jobs may run twice.")
    await queue.hide(held, 0)
    await queue.next("A message that was handed back")
    yield "A renewed message stayed hidden past its first lease, and returned when handed back."


async def _delay(scratch: Scratch) -> Steps:
    queue = _Queue(scratch, await scratch.make("delay"))
    began = time.monotonic()
    await queue.send(Outgoing("late", delay=_SHORT))
    await queue.next("The delayed message")
    took = time.monotonic() - began
    said = f"A message with a delay of {_SHORT} s arrived after {took:.1f} s"
    expect(took > _SHORT - 1, f"{said}, so delays and retries cannot be relied on.")
    yield f"{said}."


async def _order(scratch: Scratch) -> Steps:
    queue = _Queue(scratch, await scratch.make("order.fifo"))
    await queue.send(*(Outgoing(body, group="group", dedup=body) for body in "123"))
    await queue.send(*(Outgoing(body, group="group", dedup=body) for body in "145"))
    bodies = ""
    while "5" not in bodies:
        held = await queue.next("A message of a FIFO group")
        if not bodies:
            overtaking = [each for each in await queue.poll(wait=1) if each.id != held.id]
            expect(not overtaking, "A FIFO group gave out a message while another was in flight.")
        await queue.delete(held)
        bodies += held.body
    expect(bodies == "12345", f"The messages 1 to 5 of a group arrived as {', '.join(bodies)}.")
    yield "Five messages of a group arrived in order and in turn, and a duplicate was dropped."


async def _dying(scratch: Scratch) -> Steps:
    dead = _Queue(scratch, await scratch.make("failing-dead"))
    queue = _Queue(scratch, await scratch.make("failing", dead.name))
    await queue.send(_SAMPLE)
    until = time.monotonic() + _PATIENCE
    while not (letters := await dead.poll(wait=1)):
        expect(time.monotonic() < until, "The redrive policy did not move a message that failed.")
        for held in await queue.poll(wait=1):  # SQS moves a message only as it is asked for it.
            await queue.hide(held, 0)
    letter = _intact(letters[0])
    yield "The redrive policy moved a message that kept failing to the dead-letter queue."
    await queue.send(Outgoing(letter.body, letter.attributes))
    await dead.delete(letter)
    await queue.delete(_intact(await queue.next("The redriven message")))
    yield "The dead letter was sent back to its queue, and arrived unchanged."


class _Queue:
    def __init__(self, scratch: Scratch, name: str) -> None:
        self.name = name
        self._scratch = scratch

    async def send(self, *messages: Outgoing) -> None:
        await self._whole(self._scratch.send, messages)

    async def delete(self, held: Delivery) -> None:
        await self._whole(self._scratch.delete, [held.receipt])

    async def hide(self, held: Delivery, seconds: int) -> None:
        await self._whole(self._scratch.change_visibility, [(held.receipt, seconds)])

    async def poll(self, wait: int, lease: int = _LEASE) -> Sequence[Delivery]:
        receive = self._scratch.receive
        return await self._scratch.patiently(receive, self.name, 1, wait, lease, asyncio.Event())

    async def next(self, what: str, lease: int = _LEASE) -> Delivery:
        until = time.monotonic() + _PATIENCE
        while not (found := await self.poll(5, lease)):
            expect(time.monotonic() < until, f"{what} did not arrive within {_PATIENCE} s.")
        return found[0]

    async def _whole(
        self, batch: Callable[[str, Sequence[T]], Awaitable[Sequence[object]]], entries: Sequence[T]
    ) -> None:
        async def request() -> None:
            for result in await batch(self.name, entries):
                if isinstance(result, BrokerError):
                    raise result

        await self._scratch.patiently(request)


def _intact(found: Delivery) -> Delivery:
    is_same = found.body == _SAMPLE.body and _SAMPLE.attributes.items() <= found.attributes.items()
    expect(is_same, f"A message was changed on its way. It arrived as {found.body!r}.")
    return found
