"""Tasks run as they do on Celery's worker. `make conformance` covers the canvas in depth."""

import base64
import json
import pickle

import pytest

from tests.support import wait_for

SLOW = pytest.mark.slow
POOLS = pytest.mark.parametrize("pool", ["processes", pytest.param("threads", marks=SLOW)])


@POOLS
def test_bound_tasks_retries_and_the_canvas(shop, results, lab, pool):
    shop.write("""
        class Base(Task):
            def on_success(self, result, *_):
                note("base", result)

        @app.task(base=Base)
        def add(a, b):
            return a + b

        @app.task
        def total(numbers):
            return sum(numbers)

        @app.task(bind=True, autoretry_for=(KeyError,), default_retry_delay=0)
        def flaky(self):
            if not self.request.retries:
                raise KeyError
            if self.request.retries == 1:
                raise self.retry(countdown=1)
            return [self.request.retries, self.request.headers["tenant"]]

        @app.task
        def broken():
            raise ValueError("no")

        @app.task
        def errback(request, error, trace):
            note("errback", error)
    """)
    worker = shop.worker("-P", pool, "-c", "2")
    assert shop.python("""
        failed = broken.apply_async(link_error=errback.s())
        sent = [
            chain(add.s(1, 2), add.s(3))(),
            chord(add.s(n, n) for n in range(4))(total.s()),
            flaky.apply_async(headers={"tenant": "acme"}),
        ]
        failed.get(30, propagate=False)
        print(json.dumps([each.get(30) for each in sent] + [failed.state]))
    """) == [6, 12, [2, "acme"], "FAILURE"]
    assert shop.wait_for("errback", 1, worker) == [["ValueError('no')"]]
    assert len(shop.wait_for("base", 6, worker)) == 6
    assert lab.wait_empty("celery", timeout=30)
    assert lab.peek("celery-dead") == []
    assert worker.output().count("raised unexpected") == 1
    assert "failed with" not in worker.output()


@SLOW
def test_serializers_compression_and_both_protocols(shop, lab):
    shop.write("""
        app.conf.accept_content = ["json", "pickle"]

        @app.task(bind=True)
        def echo(self, value):
            note("echo", value, self.request.id)
    """)
    shop.python("""
        import datetime, uuid
        echo.apply_async([datetime.date(2030, 1, 2)], task_id="dated")
        echo.apply_async([{1}], serializer="pickle", compression="gzip", task_id="pickled")
        app.amqp.create_task_message = app.amqp.as_task_v1
        echo.apply_async(["json"], task_id="one")
        echo.apply_async([{2}], serializer="pickle", task_id="opaque", countdown=1)
        app.send_task("tasks.missing", serializer="pickle")
    """)
    worker = shop.worker("-P", "threads", C_FORCE_ROOT="1")
    assert sorted(shop.wait_for("echo", 4, worker), key=lambda each: each[1]) == [
        ["datetime.date(2030, 1, 2)", "dated"],
        ["json", "one"],
        ["{2}", "opaque"],
        ["{1}", "pickled"],
    ]
    wait_for(lambda: "No task 'tasks.missing'" in worker.output(), explain=worker.output)


def envelope(body, content_type="application/json", **headers):
    message = {
        "body": base64.b64encode(body).decode(),
        "content-type": content_type,
        "content-encoding": "utf-8" if "json" in content_type else "binary",
        "headers": {"task": "tasks.echo", "id": "1", **headers},
        "properties": {"body_encoding": "base64", "delivery_info": {}, "delivery_tag": "t"},
    }
    return base64.b64encode(json.dumps(message).encode()).decode()


class Unpickled:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_what_cannot_be_read_is_dead_lettered_whole_and_never_unpickled(shop, lab):
    shop.write("""
        @app.task
        def echo(value):
            note("echo", value)
    """)
    pickled = pickle.dumps([[Unpickled()], {}, {}])
    bad = [
        "not a message",
        "{}",
        envelope(b"{broken"),
        envelope(b"[1]"),
        envelope(b"[[1], {}, {}]", compression="application/x-gzip"),
        envelope(b"[[1], {}, {}]", eta="soon"),
        envelope(b"[[1], {}, {}]", id="\ud800"),
        envelope(pickled, "application/x-python-serialize", argsrepr="(<thing>,)", id="p"),
    ]
    lab.fill("celery", [*bad, envelope(b'[["good"], {}, null]')])
    shop.drain()
    assert shop.notes("echo") == [["echo", "good"]]
    assert sorted(each["Body"] for each in lab.peek("celery-dead")) == sorted(bad)
    listed = shop.suisha("dead", "list", "celery", "--app", "tasks:app")
    assert "ContentDisallowed" in listed
    assert "tasks.echo" in listed
    assert "(<thing>,)" in shop.suisha("dead", "list", "celery", "--id", "p", "--app", "tasks:app")
    assert not (shop.folder / "unpickled").exists()


@SLOW
def test_an_eta_and_an_unknown_task_wait_in_the_queue_and_stay_readable_by_celery(shop, lab):
    shop.write("""
        @app.task
        def later():
            note("later")
    """)
    shop.python("later.apply_async(countdown=30 * 86400); app.send_task('tasks.new', [7])")
    assert 'No task "tasks.new"' in shop.drain()
    ledger = lab.ledger("celery")
    assert (ledger["left"], ledger["in_flight"], shop.notes()) == (2, 0, [])
    bodies = [each["Body"] for each in lab.peek("celery")]
    assert shop.python(f"""
        channel = app.connection_for_read().channel()
        raw = [{{"Body": body, "ReceiptHandle": "r"}} for body in {bodies!r}]
        read = [channel.Message(channel._message_to_python(m, "celery", ""), channel) for m in raw]
        print(json.dumps(sorted([m.headers["task"], m.decode()[0]] for m in read)))
    """) == [["tasks.later", []], ["tasks.new", [7]]]


@SLOW
def test_an_expired_task_is_revoked_with_its_chord(shop, results):
    shop.write("""
        @app.task
        def step(*_):
            note("ran")

        @signals.task_revoked.connect
        def revoked(request, expired, **_):
            note("revoked", expired)
    """)
    worker = shop.worker()
    assert shop.python("""
        late = step.apply_async(countdown=3600, expires=1)
        joined = chord([step.s().set(expires=-1)])(step.s())
        late.get(30, propagate=False), joined.get(30, propagate=False)
        print(json.dumps([late.state, joined.state]))
    """) == ["REVOKED", "FAILURE"]
    assert shop.wait_for("revoked", 2, worker) == [[True], [True]]
    assert shop.notes("ran") == []


@SLOW
def test_a_rate_limit_spaces_starts_and_lets_other_tasks_pass(shop, lab):
    shop.write("""
        @app.task(rate_limit="1/h")
        def rare():
            note("rare")

        @app.task
        def other():
            note("other")
    """)
    shop.python("[rare.delay() for _ in range(5)]; other.delay()")
    shop.drain("-c", "1")
    assert sorted(shop.notes()) == [["other"], ["rare"]]
    assert lab.ledger("celery")["left"] == 4


@pytest.mark.parametrize("late", [True, False])
@SLOW
def test_a_fifo_group_keeps_its_order_behind_a_countdown(shop, lab, late):
    shop.write(f"""
        app.conf.update(task_default_queue="orders.fifo", task_acks_late={late})

        @app.task
        def step(n):
            note("step", n)
    """)
    shop.python("[step.apply_async([n], countdown=2 * (n == 2)) for n in range(12)]")
    worker = shop.worker("-c", "3")
    assert shop.wait_for("step", 12, worker) == [[n] for n in range(12)]
    assert lab.wait_empty("orders.fifo", timeout=30)


@SLOW
def test_a_fifo_task_goes_to_the_back_before_its_retention_ends(shop, lab, sqs):
    shop.write("""
        import suisha, suisha.celery
        from suisha._core.clock import Clock

        app.conf.task_default_queue = "orders.fifo"
        ours = suisha.App()
        suisha.celery.install(ours, app)
        ours._wiring.clock = Clock(lambda: time.time() + 3 * 86400, time.monotonic)

        @app.task
        def step(n):
            note("step", n)
    """)
    shop.python("step.apply_async([1], countdown=30 * 86400); step.delay(2)")
    worker = shop.worker(app="tasks:ours")
    assert shop.wait_for("step", 1, worker) == [[2]]
    assert "goes to the back of its group" in worker.output()
    assert lab.ledger("orders.fifo")["left"] >= 1
