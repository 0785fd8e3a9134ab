"""A cancelled job is not said to have stopped before it has, and its record stays deleted."""

import threading

import pytest

from suisha import JobCancelled, SuishaError, current
from suisha._stores import entries
from tests.admin.support import elsewhere
from tests.stores.helpers import store_of, update
from tests.support import depth, wait_for, working


@pytest.mark.parametrize("obeys", [True, False])
def test_a_running_job_is_cancelling_and_its_result_waits(stored, obeys):
    go = threading.Event()

    @stored.job
    def job() -> int:
        go.wait(90)
        if obeys:
            wait_for(lambda: current().stopping)
        return 1

    handle, admin = job.enqueue(), elsewhere(stored).admin
    with working(stored):
        wait_for(lambda: handle.status() == "processing")
        assert (admin.cancel(handle.id), admin.cancel(handle.id)) == (True, True)
        record = admin.job(handle.id)
        assert (record.status, record.cancelling, handle.status()) == (
            "processing",
            True,
            "processing",
        )
        with pytest.raises(SuishaError, match="still running"):
            admin.delete(handle.id)
        with pytest.raises(TimeoutError):
            handle.result(timeout=0.05)
        go.set()
        if obeys:
            with pytest.raises(JobCancelled):
                handle.result()
        else:
            assert handle.result() == 1
    record = admin.job(handle.id)
    assert (record.cancelling, bool(record.cancelled_at)) == (False, True)


def test_it_is_cancelled_if_its_worker_has_died(local):
    handle = local.job(name="job")(lambda: None).enqueue()
    local.flush()
    attempt = entries.dump(entries.AttemptEntry(1, 1.0, "gone:1:000000"))
    bucket = entries.bucket("processing", "default", "job")
    store_of(local).write([update(handle.id, bucket, 2, attempt=attempt, life=86_400)], [])
    assert handle.cancel()
    record = local.admin.job(handle.id)
    assert (record.status, record.cancelling, record.attempts[0].outcome) == (
        "cancelled",
        False,
        "lost",
    )


def test_a_deleted_record_does_not_come_back_when_its_message_is_dropped(stored):
    runs = []
    handle = stored.job(name="job")(lambda: runs.append(1)).enqueue()
    assert (handle.cancel(), elsewhere(stored).admin.delete(handle.id)) == (True, True)
    stored.drain()
    assert (runs, depth(stored), stored.admin.job(handle.id)) == ([], 0, None)
