"""DBOS's worker, or its client. Its polls are brief, and a child is a workflow with no step."""

import os
import sys
import threading
import time

import flows
from dbos import DBOS, DBOSClient
from work import CONCURRENCY

DATABASE, POLL = os.environ["DATABASE"], 0.05
step = DBOS.step()(flows.add_one)


@DBOS.workflow(name="child")
def child(number: int) -> int:
    return flows.add_one(number)


@DBOS.workflow(name="chain")
def chain(number: int, size: int) -> int:
    for _ in range(size):
        number = step(number)
    return number


@DBOS.workflow(name="fan")
def fan(seed: int, size: int) -> int:
    handles = [DBOS.enqueue_workflow("default", child, seed + n) for n in range(size)]
    return sum(handle.get_result(polling_interval_sec=POLL) for handle in handles)


def work() -> None:
    DBOS(config={"name": "bench", "system_database_url": DATABASE, "enable_otlp": False})
    DBOS.launch()
    DBOS.register_queue("default", worker_concurrency=CONCURRENCY, polling_interval_sec=POLL)
    threading.Event().wait()


def client(kind: str, seeds: range, size: int) -> list[int]:
    def result_of(handle) -> int:
        flows.poll(lambda: handle.get_status().status not in ("ENQUEUED", "PENDING"), began)
        return handle.get_result()

    began, options = time.perf_counter(), {"queue_name": "default", "workflow_name": kind}
    return list(map(result_of, [connection.enqueue(options, seed, size) for seed in seeds]))


if __name__ == "__main__":
    if sys.argv[1:] == ["work"]:
        work()
    connection = DBOSClient(system_database_url=DATABASE)
    flows.time_loads(client)
