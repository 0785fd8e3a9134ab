"""During a deploy, old and new workers and producers share the queues and the store.

The queue "old" has only the old worker, "new" only the new, and "both" has the two. "old-first"
and "new-first" have none, so that a test can choose the side that takes each message.
"""

import contextlib
import itertools

import pytest

from tests.support import wait_for
from tests.versions.deployment import Raised

pytestmark = pytest.mark.slow


QUEUES = ["both"] + [
    side + kind for side in ("old", "new") for kind in ("", ".fifo", "-orders", "-first")
]
JOBS = """
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo
from pydantic import BaseModel
from suisha import Limit

class Patch(BaseModel):
    name: str
    email: str | None = None

@dataclass
class Order:
    tag: str
    number: int

@app.job
def add(tag: str, a: int = 0, b: int = 0) -> int:
    ran(tag, a + b, dict(current().headers), time.time())
    return a + b

@app.job
def move(tag: str, when: datetime, patch: Patch) -> tuple[datetime, Patch]:
    ran(tag, when.isoformat(), patch.model_dump())
    return when, patch

@app.job(retry=Retry(attempts=2, delay=0))
def fragile(tag: str) -> str:
    ran(tag, current().attempt)
    if not os.path.exists(f"mended-{tag}"):
        raise ValueError(f"{tag} is broken")
    return "mended"

@app.job(retry=Retry(attempts=2, delay=0))
def relayed(when: datetime, patch: Patch):
    ran("relayed", str(when.tzinfo), patch.model_dump(exclude_unset=True))
    assert current().attempt == 2

@app.job
async def endless(tag: str):
    ran(tag, "began")
    if os.path.exists(f"mended-{tag}"):
        return
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        ran(tag, "cancelled")
        raise

@app.job(once=lambda tag: tag)
def charge(tag: str):
    ran(tag)

@app.job(limit=Limit(concurrency=1, name="door"))
def narrow(tag: str):
    began = time.time()
    time.sleep(0.05)
    ran(tag, began, time.time())

@app.job(limit=Limit(rate="3/h", per=lambda tag: tag, name="quota"))
def rationed(tag: str):
    ran(tag)

@app.job(queue="both", cron="* * * * * *")
def tick():
    ran("tick", current().scheduled_at.timestamp())

def on_order(order: Order):
    ran(order.tag, order.number, current().message.attributes)

for side in ("old", "new"):
    app.consumer(f"{side}-orders", name=f"{side}_order")(on_order)
"""


@pytest.fixture(scope="module")
def fleet(shared_deployment):
    workers = [
        side.worker(side.name, "both", f"{side.name}.fifo", f"{side.name}-orders")
        for side in (shared_deployment.old, shared_deployment.new)
    ]
    for worker in workers:
        wait_for(lambda worker=worker: "Queue " in worker.output(), explain=worker.output)
    yield shared_deployment
    for worker in workers:
        assert worker.poll() is None, worker.output()
        assert "The store is failing" not in worker.output()


def enqueue(sender, runner, job, tag, **options):
    """For the runner's worker alone. Returns the job's id."""
    source = f"{job}.using(**options).enqueue(tag).id"
    return sender(source, tag=tag, options={"queue": runner.name} | options)


def test_each_side_imports_its_own_code_and_sees_both_workers(fleet, release):
    assert fleet.old("suisha.__file__") == str(release / "suisha/__init__.py")
    assert fleet.new("suisha.__file__") == str(fleet.new.code / "suisha/__init__.py")
    assert fleet.new.code != release
    for side in (fleet.old, fleet.new):
        # A first call can run out of time on a busy machine, since it loads the store's client.
        with contextlib.suppress(Raised):
            side("app.admin.workers()")
        wait_for(lambda side=side: len(side("app.admin.workers()")) == 2)
        served = [set(worker["queues"]) & {"old", "new"} for worker in side("app.admin.workers()")]
        assert sorted(map(list, served)) == [["new"], ["old"]]


def test_a_job_runs_and_its_result_comes_back(fleet):
    @fleet.both_ways
    def _(sender, runner):
        tag = f"plain from {sender.name}"
        source = "add.using(queue=queue, headers={'request': '水車'}).enqueue(tag, 2, b=3).id"
        id = sender(source, queue=runner.name, tag=tag)
        assert sender("add.handle(id).result(timeout=40)", id=id) == 5
        assert [run[:3] for run in fleet.runs(tag)] == [[runner.name, 5, {"request": "水車"}]]
        record = sender.record(id, "success")
        assert record["arguments"] == {"tag": tag, "a": 2, "b": 3}
        assert [attempt["outcome"] for attempt in record["attempts"]] == ["success"]


def test_a_zoned_time_and_a_model_with_unset_fields_cross_both_ways(fleet):
    when, patch = "2027-03-27T09:00:00+01:00", {"name": "Ann", "email": None}
    for sender, runner in fleet.directions:
        tag = f"typed from {sender.name}"
        source = """
            when = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))
            handle = move.using(queue=queue).enqueue(tag, when, Patch(name="Ann"))
            when, patch = handle.result(timeout=40)
            when.isoformat(), patch.model_dump()
        """
        assert sender(source, queue=runner.name, tag=tag) == [when, patch]
        assert fleet.runs(tag) == [[runner.name, when, patch]]


def test_an_old_workers_retry_keeps_what_only_a_new_worker_reads(fleet):
    fleet.new("""
        when = datetime(2027, 3, 27, 9, tzinfo=ZoneInfo("Europe/Berlin"))
        relayed.using(queue="old-first").enqueue(when, Patch(name="Ann")).id
    """)
    fleet.old.handle("old-first")
    fleet.new.handle("old-first")
    assert fleet.runs("relayed") == [
        ["old", "UTC+01:00", {"name": "Ann", "email": None}],
        ["new", "Europe/Berlin", {"name": "Ann"}],
    ]


def test_a_delayed_job_waits(fleet):
    source = "due = time.time() + 1; add.using(queue=queue, delay=1).enqueue(tag); due"
    dues = {
        runner.name: sender(source, queue=runner.name, tag="delayed")
        for sender, runner in fleet.directions
    }
    starts = {side: at for side, *_, at in fleet.runs("delayed", 2)}
    assert all(starts[side] >= due for side, due in dues.items()), (starts, dues)


def test_a_fifo_group_keeps_its_order_across_producers(fleet):
    for number, (sender, _) in zip(range(6), itertools.cycle(fleet.directions)):
        for queue in ("old.fifo", "new.fifo"):
            sender("add.using(queue=q, group='g').enqueue(q, n).id", q=queue, n=number)
    for side in ("old", "new"):
        assert [run[:2] for run in fleet.runs(f"{side}.fifo", 6)] == [[side, n] for n in range(6)]


def test_a_message_is_consumed(fleet):
    for sender, runner in fleet.directions:
        tag = f"order from {sender.name}"
        source = "app.queue(queue).send(Order(tag, 7), attributes={'shop': 'east'})"
        sender(source, queue=f"{runner.name}-orders", tag=tag)
        assert fleet.runs(tag, 1) == [[runner.name, 7, {"shop": "east"}]]


def test_a_retry_keeps_its_count_on_the_other_side(fleet):
    @fleet.both_ways
    def _(first, second):
        tag, queue = f"handed over by {first.name}", f"{first.name}-first"
        id = enqueue(second, first, "fragile", tag, queue=queue)
        assert first.handle(queue)["retrying"] == 1
        (fleet.folder / f"mended-{tag}").touch()
        assert second.handle(queue)["success"] == 1
        assert fleet.runs(tag) == [[first.name, 1], [second.name, 2]]
        attempts = first.record(id, "success")["attempts"]
        assert [attempt["outcome"] for attempt in attempts] == ["retrying", "success"]


def test_a_dead_job_is_redriven_or_retried_by_hand(fleet):
    @fleet.both_ways
    def _(operator, runner):
        tags = [f"{way} by {operator.name}" for way in ("redriven", "retried")]
        redriven, retried = ids = [enqueue(runner, runner, "fragile", tag) for tag in tags]
        for id, tag in zip(ids, tags, strict=True):
            assert f"{tag} is broken" in operator.record(id, "failed")["error"]
            with pytest.raises(Raised, match="JobFailed"):
                operator("fragile.handle(id).result()", id=id)
            (fleet.folder / f"mended-{tag}").touch()
        source = "app.admin.dead(queue).redrive(ids=[id]).count"
        assert operator(source, queue=runner.name, id=redriven) == 1
        operator("app.admin.retry(id)", id=retried)
        for id, tag in zip(ids, tags, strict=True):
            assert operator.record(id, "success")["result"] == "mended"
            assert fleet.runs(tag) == [[runner.name, 1], [runner.name, 2], [runner.name, 1]]


def test_work_that_one_side_has_done_once_is_not_repeated_by_the_other(fleet):
    @fleet.both_ways
    def _(first, second):
        tag, queue = f"once by {first.name}", f"{first.name}-first"
        for runner in (first, second):
            id = enqueue(runner, runner, "charge", tag, queue=queue)
            runner.handle(queue)
            runner.record(id, "success")
        assert fleet.runs(tag) == [[first.name]]


def test_a_unique_key_is_seen_and_released_by_the_other_side(fleet):
    @fleet.both_ways
    def _(first, second):
        tag, options = f"unique from {first.name}", {"queue": f"{first.name}-first", "unique": "k"}
        id = enqueue(first, second, "add", tag, **options)
        assert enqueue(second, second, "add", tag, **options) == id
        second.handle(options["queue"])
        assert enqueue(first, second, "add", tag, **options) != id
        first.handle(options["queue"])
        assert [side for side, *_ in fleet.runs(tag)] == [second.name, first.name]


def test_a_running_job_is_cancelled_and_then_retried(fleet):
    @fleet.both_ways
    def _(operator, runner):
        tag = f"cancelled by {operator.name}"
        id = enqueue(operator, runner, "endless", tag)
        fleet.runs(tag, 1)
        assert operator("endless.handle(id).cancel()", id=id) is True
        assert fleet.runs(tag, 2) == [[runner.name, "began"], [runner.name, "cancelled"]]
        runner.record(id, "cancelled")
        (fleet.folder / f"mended-{tag}").touch()
        operator("app.admin.retry(id)", id=id)
        runner.record(id, "success")
        assert fleet.runs(tag)[2:] == [[runner.name, "began"]]


def test_a_limit_on_concurrency_holds_across_versions(fleet):
    for sender, runner in fleet.directions:
        source = "len(app.enqueue_many([narrow.using(queue=queue).prepare('narrow')] * 4))"
        sender(source, queue=runner.name)
    runs = sorted(fleet.runs("narrow", 8), key=lambda run: run[1])
    assert sorted(side for side, *_ in runs) == ["new"] * 4 + ["old"] * 4
    assert all(ended <= began for (*_, ended), (_, began, _) in itertools.pairwise(runs)), runs


def test_a_rate_holds_across_versions(fleet):
    @fleet.both_ways
    def _(first, second):
        tag = f"rationed from {first.name}"
        for runner in (first, first, second):
            first.record(enqueue(first, runner, "rationed", tag), "success")
        for runner in (first, second):
            first.record(enqueue(first, runner, "rationed", tag), "scheduled")
        assert fleet.runs(tag) == [[first.name], [first.name], [second.name]]


def test_a_tick_is_sent_once(fleet):
    ticks = [tick for _, tick in fleet.runs("tick", 4)]
    assert len(ticks) == len(set(ticks))
    for side in (fleet.old, fleet.new):
        [schedule] = side("app.admin.schedules()")
        assert side.record(schedule["last_id"], "success")["name"] == "tick"
