"""The API as users write it. Each `type: ignore` marks a call that a checker must refuse."""

from collections.abc import AsyncIterator, Iterator
from datetime import datetime, timedelta
from typing import Any, assert_type

import suisha
from suisha import (
    App,
    Context,
    Depends,
    Event,
    Flow,
    JobHandle,
    Limit,
    Message,
    PreparedJob,
    Retry,
    Signal,
    StepFailed,
    StepRecord,
    WorkflowHandle,
)

app = App(retry=Retry(delay=timedelta(seconds=1), on=(OSError, KeyError)))


@app.job
def bare(user_id: int, locale: str = "en") -> str:
    return locale


@app.job(queue="emails", timeout=30)
async def untyped_result(user_id: int) -> Any: ...


@app.job(once=lambda: "key", limit=Limit(rate="1/s"))
async def counted() -> int:
    return 1


@app.on("failed")
async def page(event: Event) -> None: ...


@app.middleware
def transaction(context: Context) -> Iterator[None]:
    yield


@app.lifespan
async def resources() -> AsyncIterator[int]:
    yield 1


@app.consumer("numbers", when={"kind": ["a", "b"]}, batch=5)
async def on_numbers(messages: list[Message[int]]) -> int:
    return messages[0].value


async def streams() -> None:
    assert_type(await on_numbers([Message(value=1)]), int)
    async with app.stream("numbers", int) as numbers:
        async for message in numbers:
            assert_type(message.value, int)
    with app.stream("lines") as lines:
        assert_type(next(lines).value, str)
    app.queue("q").send("a", attributes={"a": None})  # type: ignore[dict-item]


async def calls() -> None:
    assert_type(bare(7), str)
    assert_type(bare.using(delay=5).enqueue(7, locale="ja"), JobHandle[str])
    await untyped_result.aenqueue(7)
    assert_type(bare.enqueue(7).result(timeout=1), str)
    assert_type(await counted.handle("id").aresult(), int)
    app.enqueue_many(bare.prepare(n) for n in range(3))

    bare.enqueue("7")  # type: ignore[arg-type]
    bare.enqueue()  # type: ignore[call-arg]
    bare.using(delay=5).prepare(7, lcoale="ja")  # type: ignore[call-arg]
    await untyped_result.aenqueue("7")  # type: ignore[arg-type]
    app.enqueue_many([bare.enqueue(7)])  # type: ignore[list-item]
    app.on("fialed")  # type: ignore[arg-type]


def tests() -> None:
    with suisha.testing.harness(app) as h:
        assert_type(h.enqueued(bare), list[dict[str, Any]])
        assert_type(h.run(raises=False).success, int)
        h.enqueued(on_numbers)  # type: ignore[arg-type]


class Review:
    publish_at: datetime


reviewed, nudged = Signal("reviewed", Review), Signal("nudged")


def split(document_id: int) -> list[bytes]:
    return []


async def merge(texts: list[str]) -> int:
    return 0


@app.job
async def ocr(page: bytes) -> str:
    return ""


@app.workflow(queue="documents")
def publish(flow: Flow, document_id: int) -> str:
    pages = assert_type(flow.step("split", split, document_id), list[bytes])
    texts = assert_type(flow.map("ocr", (ocr.prepare(page) for page in pages)), list[str])
    draft = assert_type(flow.using(timeout=5).step("merge", merge, texts), int)
    review = assert_type(flow.wait("review", reviewed, timeout=timedelta(days=3)), Review)
    flow.sleep("embargo", review.publish_at)
    assert_type(flow.map("all", [bare.prepare(1)], 5, errors="return"), list[str | StepFailed])

    flow.step("split", split, "7")  # type: ignore[call-overload]
    flow.call("ocr", ocr.enqueue(b""))  # type: ignore[call-overload]
    return assert_type(flow.call("upload", bare.prepare(draft)), str)


@app.workflow
async def outer(flow: Flow) -> int:
    assert_type(await flow.acall("inner", publish.prepare(7)), str)
    assert_type(await flow.amap("ocr", [ocr.prepare(b"")], window=2), list[str])
    assert_type(await flow.await_("nudge", nudged), None)
    assert_type(await flow.astep("split", split, 7), list[bytes])
    return assert_type(await flow.astep("merge", merge, []), int)


def workflows(untyped: PreparedJob) -> None:
    handle = assert_type(publish.using(delay=1).enqueue(7), WorkflowHandle[str])
    handle.signal(reviewed, Review())
    handle.signal(nudged, id="once")
    assert_type(handle.steps(), list[StepRecord])
    assert_type(handle.result(), str)
    assert_type(outer.enqueue().result(), int)
    app.enqueue_many([publish.prepare(1), ocr.prepare(b""), untyped])

    publish.enqueue("7")  # type: ignore[arg-type]
    handle.signal(reviewed, "fine")  # type: ignore[misc]
    handle.signal(reviewed)  # type: ignore[arg-type]


class Session: ...


class Money:
    def to_json(self) -> str:
        return ""

    @classmethod
    def from_json(cls, text: str) -> "Money":
        return cls()


def get_db() -> Iterator[Session]:
    yield Session()


@app.job
def charge(order_id: int, db: Session = Depends(get_db)) -> None: ...  # noqa: B008


@app.consumer("orders")
async def on_order(order_id: int, db: Session = Depends(get_db)) -> None: ...  # noqa: B008


@app.workflow
def checkout(flow: Flow) -> None:
    flow.step("charge", charge, 7)


def dependencies() -> None:
    charge.enqueue(7)
    charge(7, db=Session())
    App(codecs={Money: (Money.to_json, Money.from_json)})
    suisha.testing.harness(app, overrides={get_db: lambda: Session()})

    charge.enqueue("7")  # type: ignore[arg-type]
    Depends(get_db())  # type: ignore[arg-type]
    App(codecs={Money: Money.to_json})  # type: ignore[dict-item]
    suisha.testing.harness(app, overrides={get_db: Session()})  # type: ignore[dict-item]
