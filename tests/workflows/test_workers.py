"""Workflows on real workers, brokers and stores."""

import asyncio
import os
import signal
import threading
import time
from collections import Counter

import pytest
import sqlalchemy

import suisha.sqlalchemy
from lambdalab import RuntimeApi, sqs_event
from redislab import Redis
from suisha import App, EnqueueError, Flow, JobFailed, Signal, StoreError, SuishaError, current
from suisha._stores.workflows import Query
from suisha._workflows import decisions
from tests.stores.helpers import store_of
from tests.support import depth, logged, wait_for, working

go = Signal("go", int)


def findings(app):
    return " ".join(each.text for each in app.admin.doctor() if each.subject == "workflows")


def test_a_workflow_on_each_store(stored):
    runs = Counter()

    @stored.job
    def square(n: int) -> int:
        runs[n] += 1
        return n * n

    @stored.workflow
    async def add(flow: Flow, values: list[int]) -> int:
        return await flow.astep("sum", sum, values)

    @stored.workflow
    def whole(flow: Flow, count: int) -> int:
        squares = flow.map("squares", map(square.prepare, range(count)), window=15)
        flow.sleep("nap", 0.2)
        return flow.call("add", add.prepare([*squares, flow.wait("go", go)]))

    handle = whole.enqueue(40)
    with working(stored), working(stored):
        wait_for(lambda: stored.admin.job(handle.id).waiting_for == "go")
        wait_for(lambda: depth(stored) == 0)
        handle.signal(go, 1)
        assert handle.result(timeout=60) == 1 + sum(n * n for n in range(40))
        assert stored.admin.job(handle.id).status == "success"
    assert set(runs.values()) == {1}
    header = store_of(stored).read_workflows([Query(handle.id)])[0].header
    assert (header.is_open, header.due) == (False, 0)


def test_a_drain_sweeps_and_a_long_sleep_keeps_its_record(tmp_path, clock):
    app = App(broker=f"local:{tmp_path}", max_records=1)
    app._wiring.clock = clock.clock
    nap = app.workflow(name="nap")(lambda flow: flow.sleep("long", 100 * 86_400))
    handles = app.enqueue_many([nap.prepare()] * 3)
    assert "Nothing has swept" in findings(app)
    app.drain()
    assert "They are swept" in findings(app)
    clock.skip(99 * 86_400)
    assert (app.drain().success, app.admin.counts()["scheduled"]) == (0, 3)
    clock.skip(86_400)
    assert app.drain().success == 3
    assert [each.status() for each in handles] == ["success"] * 3
    clock.skip(86_401)
    assert handles[0].steps() == []


def test_a_step_costs_no_request_and_a_child_a_third_of_one(lab, redis):
    app = App()
    noop = app.job(name="noop")(lambda: None)
    steps = app.workflow(name="steps")(lambda flow: [flow.step(str(n), int) for n in range(300)])
    wide = app.workflow(name="wide")(lambda flow: flow.map("all", [noop.prepare()] * 1000))
    for workflow, sends in [(steps, 1), (wide, 102)]:
        lab.requests(reset=True)
        with working(app):
            workflow.enqueue().result(timeout=60)
        assert lab.requests()["SendMessageBatch"] == sends


def test_a_shutdown_stops_between_steps(local):
    runs = []

    @local.workflow
    def long(flow):
        for n in range(4):
            flow.step(str(n), lambda n=n: runs.append(n) or (n == 1 and worker.stop()))

    handle, worker = long.enqueue(), local.worker()
    worker.run()
    assert (runs, handle.status()) == ([0, 1], "queued")
    local.drain()
    assert (runs, handle.status()) == ([0, 1, 2, 3], "success")


@pytest.mark.parametrize("kind", ["sync", "async", "async step", "sync step"])
def test_a_slow_step_is_shown_and_is_stopped_by_a_cancel(local, kind):
    ended = threading.Event()

    def spin():
        wait_for(lambda: current().stopping)
        ended.set()

    async def hang():
        try:
            await asyncio.sleep(60)
        finally:
            ended.set()

    async def on_loop(flow):
        await flow.astep("slow", hang if kind == "async" else spin)

    def on_thread(flow):
        flow.step("slow", spin if kind == "sync" else hang)

    is_async = kind in ("async", "sync step")
    handle = local.workflow(name="w")(on_loop if is_async else on_thread).enqueue()
    with working(local):
        assert [(s.name, s.status) for s in wait_for(handle.steps)] == [("slow", "processing")]
        assert handle.cancel() is True
        assert ended.wait(30)
    assert (handle.status(), handle.steps()[0].status, depth(local)) == (
        "cancelled",
        "cancelled",
        0,
    )


def test_a_child_may_run_in_a_process(project):
    project.write("""
        @app.job(executor="process")
        def big(n: int) -> bytes:
            return b"x" * n

        @app.workflow
        def w(flow):
            return len(flow.call("big", big.prepare(100_000)))

        if __name__ == "__main__":
            handle = w.enqueue()
            app.drain()
            print(handle.result())
    """)
    assert project.run("jobs.py", SUISHA_BROKER="local").endswith("100000\n")


def test_through_the_outbox_an_early_signal_is_kept(local, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(local, engine).create(engine)
    w = local.workflow(name="w")(lambda flow: flow.wait("go", go))
    with engine.begin() as connection:
        handle = w.using(transaction=connection).enqueue()
        handle.signal(go, 7)
    local.drain()
    assert handle.result() == 7
    engine.dispose()


def test_with_the_store_down_nothing_starts_and_a_finished_step_is_kept(lab, redis):
    app, runs = App(), []
    w = app.workflow(name="w")(lambda flow: flow.step("it", lambda: runs.append(1) or redis.stop()))
    handle = w.enqueue()
    with working(app):
        wait_for(lambda: runs and redis.process.poll() is not None)
        with pytest.raises(EnqueueError, match=r"was not sent. Its state could not be created"):
            w.enqueue()
        redis.start()
        wait_for(lambda: lab.ledger("default")["left"] == 0)
    assert (handle.status(), runs) == ("success", [1])


@pytest.mark.parametrize("is_durable", [True, False])
def test_redis_needs_its_append_only_file(lab, is_durable):
    with Redis(options=["--appendonly", "yes"] * is_durable) as server:
        app, runs = App(store=server.url), []
        w = app.workflow(name="w")(
            lambda flow: flow.step("a", runs.append, 1) or flow.wait("b", go)
        )
        assert ("append-only file is off" in findings(app)) is not is_durable
        handle = w.enqueue()
        app.drain()
        handle.signal(go, 7)
        server.crash()
        server.start()
        app.drain()
        if is_durable:
            assert handle.result() == 7
        else:
            with pytest.raises(JobFailed, match="no longer has this workflow's state"):
                handle.result()
        assert runs == [1]
        app.close()


@pytest.mark.slow
def test_with_wait_replicas_a_failover_loses_no_step(lab):
    with (
        Redis(options=["--repl-diskless-sync-delay", "0"]) as primary,
        Redis(options=["--replicaof", "127.0.0.1", str(primary.port)]) as replica,
    ):
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        wait_for(lambda: primary.client.pipeline(False).set("a", 1).wait(1, 500).execute()[1])
        apps = [
            App(store=url) for url in (primary.url, f"{primary.url}?wait_replicas=1", replica.url)
        ]
        careless, careful, promoted = apps
        flows = [app.workflow(name="w")(lambda flow: flow.wait("b", go)) for app in apps]
        assert ("?wait_replicas=1" in findings(careless), "wait_replicas" in findings(careful)) == (
            True,
            False,
        )
        handle = flows[1].enqueue()
        careful.drain()
        os.kill(replica.process.pid, signal.SIGSTOP)
        with pytest.raises(EnqueueError, match="to 0 replicas"):
            flows[1].enqueue()
        careful.admin.pause("default")
        with pytest.raises(StoreError, match="to 0 replicas"):  # Nor is a withdrawal trusted.
            careful.admin.resume("default")
        os.kill(replica.process.pid, signal.SIGCONT)
        handle.signal(go, 7)
        primary.crash()
        replica.client.replicaof("NO", "ONE")
        promoted.drain()
        assert flows[2].handle(handle.id).result() == 7
        for app in apps:
            app.close()


@pytest.mark.slow
def test_a_frozen_run_is_fenced_out(project, lab, redis):
    project.write("""
        app.queue("default", visibility=3)

        def slow():
            note("slow", os.getpid())
            if os.environ.get("FREEZES"):
                signal.raise_signal(signal.SIGSTOP)  # After os.kill, this thread may run on.
            return os.getpid()

        @app.workflow
        def w(flow):
            pid = flow.step("slow", slow)
            flow.step("after", note, "after", pid)
            return pid
    """)
    id = project.suisha("enqueue", "w", "--app", "jobs:app").strip()
    frozen = project.worker(FREEZES="1")
    wait_for(project.notes)
    other = project.worker()
    wait_for(lambda: project.notes("after"), explain=other.output)
    frozen.send_signal(signal.SIGCONT)
    wait_for(lambda: "lost its lease" in frozen.output(), explain=frozen.output)
    assert project.notes("after") == [["after", other.pid]]
    assert App().admin.job(id).result == other.pid


@pytest.mark.slow
def test_twenty_steps_go_across_lambda_invocations(project, lab, redis, sqs):
    project.write("""
        @app.workflow
        def long(flow):
            for n in range(20):
                flow.step(str(n), lambda: note(n) or time.sleep(0.4))
                if n == 17:
                    flow.sleep("nap", 0.1)

        handler = app.lambda_handler(partial_batch=True)
    """)
    url, admin, invocations = f"{lab.endpoint}/000000000000/default", App().admin, Counter()
    with RuntimeApi() as api:
        project.start("-m", "awslambdaric", "jobs.handler", **api.env)
        assert api.invoke({}, 60).kind == "response"  # A cold start may take most of 3 seconds.
        id, client = project.suisha("enqueue", "long", "--app", "jobs:app").strip(), sqs()
        while admin.job(id).status != "success":
            assert invocations.total() < 30
            received = client.receive_message(QueueUrl=url, MessageSystemAttributeNames=["All"])
            messages = received.get("Messages", [])
            assert not any("AWSTraceHeader" in each["Attributes"] for each in messages)
            event = sqs_event("default", messages) if messages else {}
            time.sleep(0.1 * (not messages))  # The schedule.
            answer = api.invoke(event, 3)
            assert (answer.kind, answer.in_time) == ("response", True), answer.body
            invocations[bool(messages)] += 1
            for each in messages * (not answer.body.get("batchItemFailures")):
                client.delete_message(QueueUrl=url, ReceiptHandle=each["ReceiptHandle"])
    assert project.notes() == [[n] for n in range(20)]
    assert invocations[True] >= 3
    assert invocations[False] >= 1


def test_the_template_has_a_schedule_that_sweeps(app):
    app.workflow(name="w")(lambda flow: None)
    assert "SweepSchedule" in app.admin.cloudformation()["Resources"]


def test_a_worker_that_has_no_store_lets_a_workflow_wait(lab, redis, caplog):
    App().workflow(name="w")(lambda flow: None).enqueue()
    bare = App(store="none")
    bare.job(name="w")(lambda: 1 / 0)
    assert bare.drain().retrying == 0
    assert logged(caplog, 'The job needs "workflow": a store, or a newer Suisha.')
    assert depth(bare) == 1


@pytest.mark.slow
def test_the_command_line_shows_and_signals(project):
    project.write("""
        reviewed = suisha.Signal("reviewed", dict[str, bool])

        @app.workflow
        def w(flow):
            flow.step("first", int)
            return flow.wait("review", reviewed)
    """)

    def run(*words, status=0):
        return project.suisha(*words, status=status, SUISHA_BROKER="local", SUISHA_APP="jobs:app")

    id = run("enqueue", "w").strip()
    run("drain")
    shown = " ".join(run("jobs", "show", id).split())
    assert "waits at review" in shown
    assert "first step success 1/1" in shown
    assert "is not JSON" in run("jobs", "signal", id, "reviewed", "{ok: true}", status=1)
    assert "wrong type" in run("jobs", "signal", id, "reviewed", "7", status=1)
    run("jobs", "signal", id, "reviewed", '{"ok": true}')
    run("drain")
    assert '"ok": true' in run("jobs", "show", id, "--json")


def test_the_command_outlives_errors_in_and_between_steps(project):
    project.write("""
        from suisha import Retry, StepFailed

        def ship():
            note("ship")
            raise OSError("No carrier.")

        @app.workflow(retry=Retry(attempts=2, delay=0))
        def fulfil(flow):
            try:
                flow.step("ship", ship)
            except StepFailed:
                flow.step("refund", note, "refund")
            raise ValueError("Between.")
    """)
    env = {"SUISHA_BROKER": "local", "SUISHA_APP": "jobs:app"}
    id = project.suisha("enqueue", "fulfil", **env).strip()
    worker = project.worker(**env)
    wait_for(lambda: "dead-lettered" in worker.output(), explain=worker.output)
    assert project.notes() == [["ship"], ["ship"], ["refund"]]
    assert "failed between steps on attempt 1 of 2" in worker.output()
    assert "ValueError: Between." in project.suisha("jobs", "show", id, **env)
    assert worker.poll() is None


def test_a_sync_step_past_its_timeout_is_reported_as_stuck(local, caplog):
    def hang():
        wait_for(lambda: "is stuck" in caplog.text)

    handle = local.workflow(name="w", timeout=0.01)(lambda flow: flow.step("it", hang)).enqueue()
    with working(local):
        handle.result(timeout=60)
    assert f"w {handle.id}" in next(line for line in caplog.messages if "is stuck" in line)


@pytest.mark.slow
def test_a_step_that_fits_in_no_drain_fails_its_workflow(local, monkeypatch):
    monkeypatch.setattr(decisions, "MOST_LAPSES", 2)

    @local.workflow
    async def long(flow):
        await flow.astep("endless", asyncio.sleep, 600)

    handle = long.enqueue()
    wait_for(lambda: local.drain(budget=3, margin=2).failed, timeout=60)
    with pytest.raises(JobFailed, match='step "endless": 2 runs in a row ended inside one step'):
        handle.result(timeout=1)


def test_one_that_never_ran_is_not_retried(local):
    handle = local.workflow(name="w")(lambda flow: None).enqueue()
    assert handle.cancel()
    with pytest.raises(SuishaError, match=r"it never ran, or has expired\. Enqueue a new one"):
        local.admin.retry(handle.id)


def test_a_first_run_that_finds_the_store_down_only_waits(lab, redis):
    app = App()
    workflow = app.workflow(name="w")(lambda flow: flow.step("it", int, "7"))
    handle = workflow.enqueue()
    app.flush()
    redis.stop()
    app.drain()
    [waiting] = lab.peek("default")
    assert (handle.id in waiting["Body"], '"wake"' in waiting["Body"]) == (True, False)
