"""Providers at work: in jobs, consumers, steps and direct calls."""

# ruff: noqa: B008

import asyncio
import contextlib
import functools
import json
import threading
import urllib.request
from typing import Annotated

import fastapi
import pytest
import uvicorn

from suisha import (
    App,
    ArgumentError,
    Depends,
    Flow,
    JobTimeout,
    Limit,
    Retry,
    Snooze,
    current,
)
from suisha.aws import S3Event
from suisha.testing import harness
from tests.support import depth, free_port, wait_for, working


@pytest.fixture
def h(local):
    with harness(local) as h:
        yield h


@pytest.fixture
def log():
    return []


@contextlib.contextmanager
def transaction(log):
    log.append("open")
    try:
        yield "db"
    except BaseException as error:
        log.append(type(error))
        raise
    log.append("commit")


@pytest.fixture
def get_db(log):
    def get_db():
        with transaction(log) as db:
            yield db

    return get_db


@pytest.fixture
def aget_db(log):
    async def aget_db():
        with transaction(log) as db:
            yield db

    return aget_db


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("depends", [Depends, fastapi.Depends, fastapi.Security])
def test_the_parameter_is_provided_and_never_sent(local, h, get_db, log, depends):
    @local.job
    def default(order_id: int, db: object = depends(get_db)):
        log.append((order_id, db))

    @local.job
    @passing
    def annotated(db: Annotated[App, depends(get_db)], order_id: int):
        log.append((order_id, db))

    default.enqueue(7), annotated.enqueue(8)
    assert (h.enqueued(default), h.enqueued(annotated)) == ([{"order_id": 7}], [{"order_id": 8}])
    assert json.loads(h.sent("default")[0].body)["payload"] == '{"order_id":7}'
    assert log == []
    h.run()
    assert log == ["open", (7, "db"), "commit", "open", (8, "db"), "commit"]
    for args, kwargs in [((7, "db"), {}), ((7,), {"db": "db"})]:
        with pytest.raises(ArgumentError, match='"db" comes from its provider'):
            default.enqueue(*args, **kwargs)


def test_every_kind_of_provider(local, h):
    class Settings:
        def __init__(self, base: int = Depends(lambda: 1), other: int = 5):
            self.value = base + other

    class Generates:
        __hash__ = None

        def __call__(self):
            yield 2

    async def coroutine(settings: Settings = Depends()):
        return settings.value

    @contextlib.asynccontextmanager
    async def managed():
        yield 3

    @passing
    def decorated():
        yield 4

    @local.job
    async def job(
        a=Depends(coroutine),
        b=Depends(Generates()),
        c=Depends(managed),
        d=Depends(decorated),
        e=Depends(functools.partial(lambda n: n, n=5)),
        f=Depends(functools.cache(lambda: 7)),
        g=Depends(dict),
        context=Depends(current),
    ):
        return [a, b, c, d, e, f, g, context.attempt]

    handle = job.enqueue()
    h.run()
    assert handle.result() == [6, 2, 3, 4, 5, 7, {}, 1]


def test_each_runs_once_in_an_attempt_inside_middleware(local, h, get_db, log):
    @local.middleware
    def outer(context):
        log.append("in")
        try:
            yield
        finally:
            log.append("out")

    def get_users(db=Depends(get_db)):
        try:
            yield db
        finally:
            log.append("users closed")

    @local.job
    def job(users=Depends(get_users), db=fastapi.Depends(get_db)):
        if current().attempt == 1:
            raise KeyError

    job.enqueue()
    h.run()
    first, second = ([*["in", "open"], "users closed", end, "out"] for end in (KeyError, "commit"))
    assert log == first + second


def test_fastapi_can_ask_for_a_value_of_its_own(local, get_db, log):
    job = local.job(name="job")(
        lambda a=Depends(get_db), b=fastapi.Depends(get_db, use_cache=False): 1
    )
    job()
    assert log == ["open", "open", "commit", "commit"]


def test_a_provider_cannot_swallow_the_handlers_error(local, h):
    def forgiving():
        with contextlib.suppress(KeyError):
            yield

    async def aforgiving():
        with contextlib.suppress(KeyError):
            yield

    @local.job(retry=Retry(attempts=1))
    async def job(a=Depends(forgiving), b=Depends(aforgiving)):
        raise KeyError("lost")

    job.enqueue()
    with pytest.raises(KeyError, match="lost"):
        h.run()


@pytest.mark.parametrize("after_error", [False, True])
def test_a_snooze_commits_unless_it_replaces_an_error(local, h, get_db, log, after_error):
    def watching():
        try:
            yield
        except Snooze:
            log.append("seen")
            raise

    @local.job
    def job(db=Depends(get_db), other=Depends(watching)):
        raise Snooze(60) from (OSError() if after_error else None)

    job.enqueue()
    h.run(max_messages=1)
    assert log == ["open", "seen", Snooze if after_error else "commit"]
    assert h.enqueued(job) == [{}]


def test_providers_are_inside_the_timeout(local, h, get_db, aget_db, log):
    async def hangs(db=Depends(aget_db)):
        await asyncio.Event().wait()

    options = {"timeout": 0.01, "retry": Retry(attempts=1)}

    @local.job(**options)
    async def waits(value=Depends(hangs)): ...

    @local.job(**options)
    def gives_up(db=Depends(get_db)):
        wait_for(lambda: current().stopping)

    waits.enqueue(), gives_up.enqueue()
    h.run(raises=False)
    assert ["JobTimeout" in letter.error for letter in h.dead()] == [True, True]
    assert log == ["open", asyncio.CancelledError, "open", JobTimeout]


def test_a_provider_that_fails_costs_an_attempt_and_no_message(either, get_db, log):
    def flaky(db=Depends(get_db)):
        if current().attempt == 1:
            raise ConnectionError
        yield
        if current().attempt == 2:
            raise TimeoutError

    @either.job(retry=Retry(attempts=3, delay=0))
    def job(value=Depends(flaky)):
        log.append(current().attempt)

    job.enqueue()
    with working(either):
        wait_for(lambda: "commit" in log and not depth(either))
    assert log == ["open", ConnectionError, "open", 2, TimeoutError, "open", 3, "commit"]


def test_decorators(local, h, get_db, log):
    def with_user(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            log.append(args)
            return function(App, *args, **kwargs)

        return wrapper

    def with_db(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, db="the decorator's", **kwargs)

        return wrapper

    @local.job
    @with_user
    def first(user: App, a: int, db=Depends(get_db), b: int = 0):
        log.append((a, db, b))

    @local.job
    @passing
    async def second(db=Depends(get_db)):
        log.append("awaited")

    @local.job
    @with_db
    def third(db: App = fastapi.Depends(get_db)):
        log.append(db)

    first.enqueue(1, 2), second.enqueue(), third.enqueue()
    h.run()
    ran = ["open", (1,), (1, "db", 2), "commit", "open", "awaited", "commit", "the decorator's"]
    assert log == ran
    first(1, b=2), asyncio.run(second()), third()
    assert log == ran * 2


def test_key_functions_and_cron_do_not_see_the_parameter(local, h, get_db, log):
    @local.job(once=lambda id: id, limit=Limit(concurrency=1, per=lambda order_id: order_id))
    def charge(db: Annotated[App, Depends(get_db)], order_id: int): ...

    @local.job(cron="0 * * * *")
    def hourly(db: Annotated[App, Depends(get_db)]): ...

    charge.enqueue(7), charge.enqueue(7)
    h.advance(3600)
    assert h.run().success == 2
    assert log == ["open", "commit"] * 2


def test_consumers(local, h, get_db, aget_db, log):
    @local.consumer("one", once=lambda number: number)
    def one(db: Annotated[App, Depends(get_db)], number: int):
        log.append((number, db))

    @local.consumer("many", batch=5)
    async def many(numbers: list[int], db=Depends(aget_db)):
        log.append((numbers, db))

    local.queue("one").send_many([1, 1])
    h.run()
    local.queue("many").send_many([2, 3])
    h.run()
    assert log == ["open", (1, "db"), "commit", "open", ([2, 3], "db"), "commit"]


def test_once_repeats_the_records_that_a_provider_rolled_back(local, h, get_db, log):
    @local.consumer("uploads", once=True)
    def on_upload(event: S3Event, db=Depends(get_db)):
        log.append(event.key)
        if event.key == "b" and current().attempt == 1:
            raise KeyError

    subjects = [{"bucket": {"name": "x"}, "object": {"key": key}} for key in "ab"]
    records = [{"eventName": "Put", "eventTime": h.now, "s3": each} for each in subjects]
    local.queue("uploads").send({"Records": records})
    h.run()
    assert log == ["open", "a", "b", KeyError, "open", "a", "b", "commit"]


def test_a_direct_call_provides_what_it_is_not_given(local, get_db, aget_db, log):
    @local.job
    def job(n: int, db=Depends(get_db)):
        return 1 // n, db

    @local.job
    async def ajob(db=Depends(aget_db)):
        return db

    assert (job(1, "mine"), job(1, db="mine"), log) == ((1, "mine"), (1, "mine"), [])
    assert (job(1), asyncio.run(ajob())) == ((1, "db"), "db")
    with pytest.raises(ZeroDivisionError):
        job(0)
    assert log == ["open", "commit", "open", "commit", "open", ZeroDivisionError]


def test_steps_get_their_own_and_a_replay_gets_none(local, h, get_db, aget_db, log):
    def sync_step(n: int, db=Depends(get_db)) -> str:
        return f"{db}{n}"

    async def async_step(n: int, db=Depends(aget_db)) -> str:
        return f"{db}{n}"

    job = local.job(async_step)

    @local.workflow
    def plain(flow: Flow) -> list[str]:
        done = [flow.step(str(n), f, n) for n, f in enumerate([sync_step, async_step, job])]
        flow.sleep("rest", 60)
        return [*done, flow.step("given", sync_step, 3, "mine")]

    @local.workflow
    async def awaits(flow: Flow) -> list[str]:
        return [await flow.astep(str(n), f, n) for n, f in enumerate([sync_step, async_step, job])]

    first, second = plain.enqueue(), awaits.enqueue()
    h.run()
    assert first.result() == ["db0", "db1", "db2", "mine3"]
    assert second.result() == ["db0", "db1", "db2"]
    assert log == ["open", "commit"] * 6


def test_overrides_last_for_the_block_and_belong_to_one_app(local, get_db):
    def get_users(db=Depends(get_db)):
        return f"users of {db}"

    def count(users=Depends(get_users)) -> str:
        return users

    def fake(name=Depends(lambda: "fake")):
        yield name

    job, other = local.job(count), App().job(count)
    workflow = local.workflow(name="flow")(lambda flow: flow.step("count", count))
    with harness(local, overrides={get_db: fake}) as h:
        handles = job.enqueue(), workflow.enqueue()
        h.run()
        assert {job(), *(each.result() for each in handles)} == {"users of fake"}
        assert other() == "users of db"
    assert job() == "users of db"


def test_one_provider_serves_a_web_app_and_its_jobs(local, h, get_db, log, traced):
    api, Db = fastapi.FastAPI(), Annotated[str, fastapi.Depends(get_db)]

    @local.job
    def charge(order_id: int, db: Db):
        log.append(("job", db))

    @api.post("/orders")
    def order(db: Db):
        log.append(("route", db))
        charge.enqueue(7)

    server = uvicorn.Server(
        uvicorn.Config(api, port=(port := free_port()), loop="asyncio", log_config=None)
    )
    (thread := threading.Thread(target=server.run)).start()
    try:
        wait_for(lambda: server.started)
        urllib.request.urlopen(f"http://127.0.0.1:{port}/orders", b"").close()
    finally:
        server.should_exit = True
        thread.join()
    h.run()
    assert log == ["open", ("route", "db"), "commit", "open", ("job", "db"), "commit"]


@pytest.mark.slow
def test_the_command_line_and_a_child_process(project):
    project.write(
        """
        from pathlib import Path
        from suisha import Depends

        class Money:
            def __init__(self, text):
                self.text = text.upper()

        app = App(broker="local", codecs={Money: (lambda money: money.text, Money)})

        def get_pid():
            yield os.getpid()
            note("closed")

        @app.job(executor="process")
        def render(file: Path, price: Money, pid: int = Depends(get_pid)):
            note("ran", file.name, price.text, pid == os.getpid(), "fastapi" in sys.modules)
        """
    )
    enqueue = ("enqueue", "--app", "jobs:app", "render", "file=a/7", "price=5 eur")
    project.suisha(*enqueue)
    refusal = project.start("-m", "suisha", *enqueue, "pid=1")
    assert refusal.wait(90) and "never sent" in refusal.output()
    project.worker()
    wait_for(lambda: project.notes("closed"))
    assert project.notes() == [["ran", "7", "5 EUR", True, False], ["closed"]]
