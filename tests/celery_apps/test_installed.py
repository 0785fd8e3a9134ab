"""`suisha.celery.install`: tasks beside jobs, in the store, on Lambda and in the harness."""

import json

import pytest

SLOW = pytest.mark.slow
BOTH = """
    import suisha, suisha.celery

    ours = suisha.App()
    suisha.celery.install(ours, app)

    @ours.job
    def job(n: int):
        note("job", n)

    @app.task(bind=True)
    def task(self, n, retries=0):
        note("task", n)
        if self.request.retries < retries:
            raise self.retry(countdown=3600)
        if n == "bad" and not os.path.exists("mended"):
            raise ValueError("bad input")
        return n

    @signals.task_revoked.connect
    def revoked(request, **_):
        note("revoked", request.id)
"""


def record(shop, id, status):
    """Waits until the record has that status."""
    return shop.python(f"""
        import msgspec
        for _ in range(1500):
            if (found := ours.admin.job({id!r})) and found.status == {status!r}:
                break
            time.sleep(0.02)
        print(msgspec.json.encode(found).decode())
    """)


@SLOW
def test_a_task_is_a_record_that_can_be_retried_and_its_id_used_again(shop, results, lab):
    shop.write(BOTH)
    worker = shop.worker(app="tasks:ours")
    shop.python("job.enqueue(1); task.apply_async(['bad'], task_id='t1')")
    failed = record(shop, "t1", "failed")
    assert (failed["name"], failed["error"]) == ("tasks.task", "ValueError: bad input")
    assert failed["arguments"]["args"] == "['bad']"
    assert 'raise ValueError("bad input")' in failed["attempts"][0]["traceback"]
    shop.tell("mended")
    shop.suisha("jobs", "retry", "t1", "--app", "tasks:app")
    assert record(shop, "t1", "success")["result"] == "'bad'"
    shop.python("task.apply_async(['again'], task_id='t1')")
    assert shop.wait_for("task", 3, worker) == [["bad"], ["bad"], ["again"]]
    assert (shop.notes("job"), lab.peek("celery-dead")) == ([["job", 1]], [])


@SLOW
def test_a_cancelled_task_is_revoked_and_can_be_retried(shop, results):
    shop.write(BOTH)
    shop.python("task.apply_async([1], task_id='t1'); ours.admin.cancel('t1')")
    worker = shop.worker(app="tasks:ours")
    assert record(shop, "t1", "cancelled")["status"] == "cancelled"
    assert shop.python("print(json.dumps([app.AsyncResult('t1').state]))") == ["REVOKED"]
    assert shop.notes() == [["revoked", "t1"]]
    shop.python("ours.admin.retry('t1')")
    assert shop.wait_for("task", 1, worker) == [[1]]


@SLOW
def test_a_waiting_task_that_is_cancelled_and_retried_runs_once(shop, results, lab):
    shop.write(BOTH)
    shop.python("task.apply_async([1], task_id='t1', countdown=3600)")
    shop.drain()
    assert record(shop, "t1", "scheduled")["due_at"]
    [waiting] = lab.peek("celery")
    shop.python("ours.admin.cancel('t1'); ours.admin.retry('t1')")
    lab.fill("celery", [waiting["Body"]])  # As if its delay had ended.
    assert "is dropped" in shop.drain()
    assert shop.notes("task") == [["task", 1]]


@SLOW
def test_a_task_that_is_lost_with_its_worker_shows_as_failed_and_can_be_retried(shop, results):
    shop.write(f"""{BOTH}
    @app.task
    def early():
        note("started")
        wait_until_told()
    """)
    worker = shop.worker(app="tasks:ours")
    shop.python("early.apply_async(task_id='t1')")
    assert record(shop, "t1", "processing")["status"] == "processing"
    worker.kill()
    assert "does not come back" in record(shop, "t1", "failed")["error"]
    shop.tell()
    shop.python("ours.admin.retry('t1')")
    assert "1 succeeded" in shop.drain()


@SLOW
def test_a_dead_lettered_task_is_redriven(shop, results, lab):
    shop.write("""
        import suisha, suisha.celery
        suisha.celery.install(ours := suisha.App(), app)

        @app.task(acks_late=True)
        def picky():
            if not os.path.exists("go"):
                raise Reject("not yet")
            note("ran")
    """)
    shop.python("picky.apply_async(task_id='a'); picky.apply_async(task_id='b')")
    assert "2 failed" in shop.drain()
    shop.tell()
    shop.suisha("jobs", "retry", "a", "--app", "tasks:app")
    shop.suisha("dead", "redrive", "celery", "--app", "tasks:app")
    assert "2 succeeded" in shop.drain()
    assert (len(shop.notes("ran")), lab.peek("celery-dead")) == (2, [])


def test_the_harness_runs_tasks_on_its_own_broker_and_clock(shop, lab):
    shop.write(BOTH)
    assert shop.python("""
        app.conf.update(broker_url="memory://", result_backend="cache+memory://")
        with suisha.testing.harness(ours) as h:
            began = h.now
            result = chain(task.s(1, retries=2), task.s().set(queue="other"))()
            task.apply_async([2], countdown=7200, expires=60)
            waiting = h.enqueued(task)
            job.enqueue(3)
            h.run()
            hours = (h.now - began).total_seconds() // 3600
            task.delay("bad")
            try:
                h.run()
            except ValueError as error:
                print(json.dumps([waiting, result.get(1), hours, str(error)]))
    """) == [[{"n": 1, "retries": 2}, {"n": 2, "retries": 0}], 1, 2, "bad input"]
    assert [n for _, n in shop.notes("task")] == [1, 1, 1, 1, "bad"]
    assert (len(shop.notes("revoked")), lab.ledger("celery")["sent"]) == (1, 0)


@SLOW
def test_lambda_runs_a_batch_of_tasks(shop, lab, sqs):
    shop.write(f"""{BOTH}
    @app.task(acks_late=True)
    def late():
        note("late")

    handler = ours.lambda_handler(partial_batch=True)
    """)
    shop.python("task.delay(1); late.delay(); task.apply_async([2], countdown=600)")
    url, records = sqs().get_queue_url(QueueName="celery")["QueueUrl"], []
    while len(records) < 3:
        for each in sqs().receive_message(QueueUrl=url, AttributeNames=["All"]).get("Messages", []):
            records.append(
                {
                    "messageId": each["MessageId"],
                    "receiptHandle": each["ReceiptHandle"],
                    "body": each["Body"],
                    "attributes": each["Attributes"],
                    "eventSource": "aws:sqs",
                    "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:celery",
                }
            )
    event = json.dumps({"Records": records})
    reply = shop.python(f"print(json.dumps(handler(json.loads({event!r}), None)))")
    assert reply == {"batchItemFailures": []}
    assert sorted(shop.notes()) == [["late"], ["task", 1]]
    assert lab.ledger("celery")["sent"] == 4
