"""When a task's message is deleted, and when it comes back."""

import base64
import json
import os
import signal
import time

import psutil
import pytest

from tests.support import wait_for

SLOW = pytest.mark.slow
WAITS = """
    @app.task(acks_late={late})
    def work():
        note("started", os.getpid())
        wait_until_told()
        note("ended")
"""


@pytest.mark.parametrize("late", [True, False])
@SLOW
def test_only_acks_late_keeps_the_message_during_the_run(shop, lab, late):
    shop.write(WAITS.format(late=late))
    lab.create("short", VisibilityTimeout=1)
    shop.python("work.apply_async(queue='short'); work.apply_async(queue='short')")
    worker = shop.worker("-c", "1", "-Q", "short")
    shop.wait_for("started", 1, worker)
    assert lab.ledger("short")["left"] == (2 if late else 1)
    assert ("without acks_late" in worker.output()) is not late
    if late:
        wait_for(lambda: lab.ledger("short")["extended"] >= 3)
    worker.send_signal(signal.SIGTERM)
    wait_for(lambda: "SIGTERM" in worker.output())
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGHUP):
        time.sleep(0.15)  # A quicker one would count as an echo of the first.
        worker.send_signal(number)
    shop.tell()
    assert worker.wait(60) == 0
    assert (len(shop.notes("started")), len(shop.notes("ended"))) == (1, 1)
    assert lab.ledger("short")["left"] == 1


@SLOW
@pytest.mark.parametrize("late", [True, False])
def test_a_task_that_the_grace_cuts_off_comes_back_or_is_dead_lettered(shop, lab, late):
    shop.write(WAITS.format(late=late))
    shop.python("work.delay()")
    worker = shop.worker("--grace", "4")
    shop.wait_for("started", 1, worker)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert (lab.ledger("celery")["left"], len(lab.peek("celery-dead"))) == (late, not late)


@SLOW
def test_time_limits_and_lost_processes(shop, results, lab):
    shop.write("""
        @app.task(soft_time_limit=0.2)
        def soft():
            try:
                time.sleep(60)
            except SoftTimeLimitExceeded:
                return "tidied"

        @app.task(time_limit=0.2, acks_late=True)
        def hard():
            time.sleep(60)

        @app.task(acks_late=True)
        def dies():
            os.kill(os.getpid(), signal.SIGKILL)

        @app.task
        def exits():
            sys.exit(3)

        @app.task(bind=True, acks_late=True, reject_on_worker_lost=True)
        def dies_once(self):
            return self.request.delivery_info["redelivered"] or os._exit(1)

        @app.task
        def errback(request, error, trace):
            note("errback", type(error).__name__)

        @signals.task_failure.connect
        def failed(exception, **_):
            note("signal", type(exception).__name__)
    """)
    worker = shop.worker("-c", "2")
    assert shop.python("""
        tasks = soft, hard, dies, exits, dies_once
        sent = [task.apply_async(link_error=errback.s()) for task in tasks]
        print(json.dumps([str(each.get(30, propagate=False)) for each in sent]))
    """) == [
        "tidied",
        "TimeLimitExceeded(0.2,)",
        "Worker exited prematurely: signal 9 (SIGKILL).",
        "Worker exited prematurely: exitcode 3.",
        "True",
    ]
    assert lab.wait_empty("celery", timeout=30)
    for kind in ("errback", "signal"):
        told = sorted(shop.wait_for(kind, 3, worker))
        assert told == [["TimeLimitExceeded"], ["WorkerLostError"], ["WorkerLostError"]]


@SLOW
def test_rejections(shop, lab):
    shop.write("""
        app.conf.update(task_acks_late=True, task_default_queue="short")

        @app.task(bind=True)
        def requeues(self):
            note("requeues", self.request.delivery_info["redelivered"])
            if not self.request.delivery_info["redelivered"]:
                raise Reject("busy", requeue=True)

        @app.task
        def rejects():
            note("rejects")
            raise Reject("never", requeue=False)

        @app.task
        def ignores():
            raise Ignore

        @app.task(acks_on_failure_or_timeout=False)
        def fails():
            note("fails")
            if len([line for line in open("notes") if "fails" in line]) < 3:
                raise ValueError
    """)
    lab.create("short", dead_letters="short-dead", VisibilityTimeout=1)
    shop.python("[task.delay() for task in (requeues, rejects, ignores, fails)]")
    worker = shop.worker()
    assert shop.wait_for("requeues", 2, worker) == [[False], [True]]
    assert lab.wait_empty("short", timeout=30)
    assert [len(shop.notes(name)) for name in ("rejects", "fails")] == [1, 3]
    assert len(lab.peek("short-dead")) == 1


UNSENT = """
    app.conf.update(task_acks_late=True, task_publish_retry=False)

    @signals.before_task_publish.connect
    def note_send(**_):
        note("sending")

    @app.task(bind=True)
    def first(self, retries=0, replaces=False):
        note("first")
        wait_until_told()
        if self.request.retries < retries:
            raise self.retry(countdown=0)
        return self.replace(second.s(1)) if replaces else 1

    @app.task
    def second(value):
        return [value]
"""


@pytest.mark.parametrize(
    ("call", "result", "runs_again"),
    [
        pytest.param("first.delay(1)", 1, True, marks=SLOW),
        ("chain(first.s(), second.s())()", [1], True),
        pytest.param("chord([first.s()])(second.s())", [[1]], False, marks=SLOW),
        pytest.param("first.delay(replaces=True)", [1], True, marks=SLOW),
    ],
)
def test_a_retry_or_next_step_that_cannot_be_sent_is_not_lost(
    shop, results, lab, call, result, runs_again
):
    shop.write(UNSENT)
    worker = shop.worker("-c", "1")
    [id] = shop.python(f"print(json.dumps([{call}.id]))")
    shop.wait_for("first", 1, worker)
    lab.set(denied=["SendMessage"])
    shop.tell()
    shop.wait_for("sending", 3, worker)
    lab.set(denied=[])
    assert shop.python(f"print(json.dumps([app.AsyncResult({id!r}).get(40)]))") == [result]
    assert (len(shop.notes("first")) > 1) is runs_again


@SLOW
def test_a_soft_limit_does_not_end_the_sending_of_a_chords_body(shop, results, lab):
    shop.write(UNSENT)
    worker = shop.worker("-c", "1")
    [id] = shop.python(
        "print(json.dumps([chord([first.s().set(soft_time_limit=8)])(second.s()).id]))"
    )
    lab.set(denied=["SendMessage"])
    shop.tell()
    wait_for(lambda: "Soft time limit" in worker.output(), explain=worker.output)
    shop.wait_for("sending", len(shop.notes("sending")) + 1, worker)
    lab.set(denied=[])
    assert shop.python(f"print(json.dumps(app.AsyncResult({id!r}).get(60)))") == [[1]]


@SLOW
def test_a_chord_that_is_polled_for_is_not_lost_with_its_bodys_send(shop, lab):
    shop.write(f"""{UNSENT}
    os.makedirs("results", exist_ok=True)
    app.conf.result_backend = "file://" + os.path.abspath("results")
    """)
    shop.tell()
    [id] = shop.python("print(json.dumps([chord([first.s()])(second.s()).id]))")
    shop.drain("--max-messages", "1", "-c", "1")
    lab.set(denied=["SendMessage"])
    worker = shop.worker()
    wait_for(lambda: "its retry or next step" in worker.output(), explain=worker.output)
    lab.set(denied=[])
    assert shop.python(f"print(json.dumps(app.AsyncResult({id!r}).get(60)))") == [[1]]


@SLOW
@pytest.mark.parametrize(
    ("pool", "victim"), [("processes", "worker"), ("threads", "worker"), ("processes", "child")]
)
def test_a_chord_outlives_a_process_that_is_killed_as_it_sends_the_body(
    shop, lab, results, pool, victim
):
    lab.create("brief", VisibilityTimeout=2)
    shop.write(f"""{UNSENT}
    # The time limit is shorter than the dead process's claim on the chord.
    app.conf.update(task_default_queue="brief", task_time_limit=8)
    app.conf.task_reject_on_worker_lost = True
    signals.task_prerun.connect(lambda **_: note("process", os.getpid()), weak=False)
    """)
    [id] = shop.python("print(json.dumps([chord([first.s()])(second.s()).id]))")
    worker = shop.worker("-P", pool, "-c", "1")
    [[child]] = shop.wait_for("process", 1, worker)
    lab.set(denied=["SendMessage"])
    shop.tell()
    wait_for(lambda: "body is not sent yet" in worker.output(), explain=worker.output)
    os.kill(child if victim == "child" else worker.pid, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(child) or worker.poll() is not None)
    if victim == "worker":
        wait_for(lambda: lab.ledger("brief")["in_flight"] == 0)
        shop.worker("-P", pool, "-c", "1")
    lab.set(denied=[])
    wait_for(lambda: lab.ledger("brief")["deleted"] >= 2, 60)
    assert shop.python(f"print(json.dumps(app.AsyncResult({id!r}).get(5)))") == [[1]]


@SLOW
def test_celerys_worker_sends_the_body_that_a_shutdown_has_cut_off(shop, lab, results):
    shop.write(UNSENT)
    [id] = shop.python("print(json.dumps([chord([first.s()])(second.s()).id]))")
    worker = shop.worker("-c", "1", "--grace", "4")
    shop.wait_for("first", 1, worker)
    lab.set(denied=["SendMessage"])
    shop.tell()
    wait_for(lambda: "body is not sent yet" in worker.output(), explain=worker.output)
    worker.terminate()
    worker.wait(60)
    lab.set(denied=[])
    shop.start("-m", "celery", "-A", "tasks:app", "worker", "-P", "solo", "--without-mingle")
    wait_for(lambda: lab.ledger("celery")["deleted"] >= 2, 60)
    assert shop.python(f"print(json.dumps(app.AsyncResult({id!r}).get(5)))") == [[1]]


@SLOW
def test_a_send_that_a_task_makes_itself_fails_it_as_in_celery(shop, lab):
    shop.write(f"""{UNSENT}
    @app.task
    def sends():
        second.delay(1)
    """)
    shop.python("sends.delay()")
    lab.set(denied=["SendMessage"])
    assert "0 retried, 1 failed" in shop.drain()
    assert lab.ledger("celery")["left"] == 0


@SLOW
def test_a_task_whose_id_is_a_list_is_dead_lettered(shop, lab):
    shop.write("""
        @app.task
        def work():
            note("ran")
    """)
    shop.python("work.delay(); work.delay()")
    message = json.loads(base64.b64decode(lab.peek("celery")[0]["Body"]))
    message["headers"]["id"] = []
    lab.fill("celery", [json.dumps(message)])
    assert "2 succeeded" in shop.drain()
    assert (len(shop.notes("ran")), len(lab.peek("celery-dead"))) == (2, 1)


@SLOW
def test_waiting_for_a_slot_does_not_use_up_a_tight_redrive_policy(shop, lab):
    shop.write("""
        @app.task
        def work(seconds):
            time.sleep(seconds)
    """)
    lab.create("tight", dead_letters="tight-dead", max_receives=1)
    shop.python("[work.apply_async([s], queue='tight') for s in [0] * 40 + [1] * 5]")
    assert "45 succeeded" in shop.drain("-Q", "tight", "-c", "1")
