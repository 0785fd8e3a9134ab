import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from suisha import BrokerError, Retry, SuishaError
from suisha._brokers.sqs import SqsBroker
from suisha._worker.modes import stream_engine as streaming
from suisha.aws import S3Event
from tests.samples import S3_TEST_EVENT, s3_notification
from tests.support import depth, logged, put, take, wait_for


def test_each_message_has_the_fate_it_is_given(either):
    either.queue("default").send_many([1, 2, 3, "junk"])

    async def read():
        seen = []
        async with either.stream("default", int, retry=Retry(attempts=2)) as stream:
            async for message in stream:
                seen.append(message.value)
                {1: message.ack, 2: message.reject, 3: lambda m=message: m.retry(delay=1)}[
                    seen[-1]
                ]()
                message.ack()
                if len(seen) == 4:
                    break
        return seen

    assert sorted(asyncio.run(read())) == [1, 2, 3, 3]
    assert sorted(d.body for d in take(either, "default-dead", 3)) == ["2", "3", "junk"]
    assert depth(either) == 0


def test_nothing_is_received_but_on_demand_and_held_leases_stay_alive(lab, app):
    app.queue("default", visibility=2)
    lab.fill("default", ["a"] * 1000)
    with app.stream("default", limit=100) as stream:
        time.sleep(0.3)
        assert lab.ledger("default")["received"] == 0
        next(stream).ack()
        wait_for(lambda: lab.ledger("default")["extended"] >= 60)
        assert lab.ledger("default")["received"] <= 30
    ledger = lab.ledger("default")
    assert ledger["deleted"] == 1
    assert ledger["in_flight"] == 0
    assert ledger["expired"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("limit", [1, 7, 20])
def test_at_most_limit_are_held_whichever_thread_settles(lab, app, limit):
    lab.fill("default", map(str, range(300)))
    with app.stream("default", int, limit=limit) as stream, ThreadPoolExecutor(4) as pool:
        for message in itertools.islice(stream, 300):
            pool.submit(message.ack)
    assert (lab.ledger("default")["deleted"], lab.ledger("default")["peak_in_flight"]) == (
        300,
        limit,
    )


def test_a_steady_reader_is_refilled_in_full_batches(lab, app):
    lab.fill("default", ["a"] * 2000)
    with app.stream("default") as stream:
        for message in itertools.islice(stream, 2000):
            message.ack()
    assert sum(lab.requests().values()) <= 0.22 * 2000


def test_a_reader_that_never_settles_is_told_so(lab, app, caplog):
    lab.fill("default", ["a"] * 10)
    with app.stream("default", limit=3) as stream, ThreadPoolExecutor() as pool:
        reading = pool.submit(list, stream)
        wait_for(lambda: logged(caplog, "none has ever been settled. Call ack()"))
        stream.stop()
        first, second, _ = reading.result()
        first.ack()
    second.ack()
    assert logged(caplog, "after its stream had handed it back")
    assert [lab.ledger("default")[key] for key in ("left", "in_flight")] == [9, 0]


def test_a_reader_that_stops_settling_is_told_too(lab, app, caplog, monkeypatch):
    monkeypatch.setattr(streaming, "_WARN_AGAIN_AFTER", 1)
    lab.fill("default", ["a"] * 10)
    with app.stream("default", limit=3) as stream, ThreadPoolExecutor() as pool:
        next(stream).ack()
        pool.submit(list, stream)
        wait_for(lambda: logged(caplog, "none has been settled lately"))
        stream.stop()


def test_a_slow_reader_with_a_high_limit_does_not_hoard(lab, app):
    lab.fill("default", ["a"] * 1000)
    with app.stream("default", limit=500) as stream:
        for message in itertools.islice(stream, 30):
            time.sleep(0.02)
            message.ack()
    assert lab.ledger("default")["received"] <= 80


def test_a_cancelled_read_loses_nothing_and_no_poll_is_abandoned(lab, app):
    async def read():
        async with app.stream("default") as stream:
            for body in ("a", "b"):
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(anext(stream), 0.3)
                lab.fill("default", [body])
                if body == "a":
                    (await anext(stream)).ack()

    asyncio.run(read())
    ledger = lab.ledger("default")
    assert [ledger[key] for key in ("left", "in_flight", "swallowed")] == [1, 0, 0]


def test_polls_grow_on_an_empty_queue_and_shrink_when_a_message_comes(lab, app, monkeypatch):
    waits, receive = [], SqsBroker.receive

    async def without_waiting(self, queue, most, wait, *rest):
        waits.append(wait)
        if len(waits) in (10, 12, 18):
            lab.fill("default", ["a"])
        return await receive(self, queue, most, 0, *rest)

    monkeypatch.setattr(SqsBroker, "receive", without_waiting)
    with app.stream("default", limit=2) as stream:
        next(stream).ack()
        next(stream)  # While it is unsettled, the polls stay short.
        next(stream)
    assert waits[:18] == [2, 2, 2, 3, 4, 6, 9, 14, 20, 20, *[2] * 8]


@pytest.mark.slow
def test_leaving_an_idle_stream_waits_for_its_long_poll(lab, app):
    with app.stream("default") as stream:
        stream._engine._polled_for = 60
        threading.Timer(0.5, stream.stop).start()
        assert list(stream) == []
    lab.fill("default", ["a"])
    assert [lab.ledger("default")[key] for key in ("left", "in_flight", "swallowed")] == [1, 0, 0]


def test_an_error_in_the_block_hands_back_what_is_unsettled(lab, app):
    lab.fill("default", ["a"] * 5)
    with pytest.raises(KeyError), app.stream("default") as stream:
        next(stream).ack()
        next(stream)
        raise KeyError
    assert [lab.ledger("default")[key] for key in ("left", "in_flight")] == [4, 0]


def test_a_fifo_retry_brings_the_rest_of_its_group_back(lab, either):
    lab.create("q.fifo", dead_letters="q-dead.fifo")
    either.queue("q.fifo").send_many([1, 2, 3, "junk", 4, 5, 6], group="g")
    seen = []
    with either.stream("q.fifo", int) as stream:
        for message in itertools.islice(stream, 7):
            seen.append(message.value)
            if seen == [1, 2]:
                message.retry(delay=0)
            message.reject() if message.value == 5 else message.ack()
    assert seen == [1, 2, 2, 3, 4, 5, 6]
    assert (depth(either, "q.fifo"), depth(either, "q-dead.fifo")) == (0, 2)


def test_a_message_of_several_records_is_settled_by_all_of_them(local):
    put(local, "default", S3_TEST_EVENT, s3_notification("a", "b"), s3_notification("c", "d"))
    with local.stream("default", S3Event) as stream:
        for message in itertools.islice(stream, 3):
            message.ack()
    assert take(local, "default", 1)[0].body == s3_notification("c", "d")


def test_mistakes_are_named(app):
    async def enter():
        async with app.stream("absent"):
            pass

    with pytest.raises(SuishaError, match="Open the stream first"):
        next(app.stream("default"))
    with pytest.raises(BrokerError, match='"absent" does not exist'), app.stream("absent"):
        pass
    with pytest.raises(BrokerError, match='"absent" does not exist'):
        asyncio.run(enter())


def test_a_stream_that_may_not_receive_raises(lab, app):
    lab.set(denied=["ReceiveMessage"])
    with pytest.raises(BrokerError, match="sqs:ReceiveMessage"), app.stream("default") as stream:
        list(stream)
