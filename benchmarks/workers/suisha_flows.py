"""`suisha worker` runs this. As a program it times loads, or a wake, or puts workflows to sleep."""

import asyncio
import sys
import time
from datetime import timedelta

import flows

from suisha import App, Flow, Signal

app = App()
child = app.job(name="child")(flows.add_one)
go = Signal("go")


def in_steps(flow: Flow, number: int, size: int) -> int:
    for n in range(size):
        number = flow.step(f"step-{n}", flows.add_one, number)
    return number


def in_children(flow: Flow, seed: int, size: int) -> int:
    return sum(flow.map("children", (child.prepare(seed + n) for n in range(size))))


BODIES = {"chain": in_steps, "fan": in_children}
WORKFLOWS = {kind: app.workflow(name=kind)(body) for kind, body in BODIES.items()}


@app.workflow(name="pausing")
def pausing(flow: Flow, kind: str, size: int) -> tuple[int, float]:
    result = BODIES[kind](flow, 0, size)
    paused_at = flow.step("clock", time.time)
    flow.wait("go", go)
    return result, paused_at


@app.workflow(name="sleeper")
def sleeper(flow: Flow) -> None:
    flow.sleep("day", timedelta(days=1))


def result_of(handle, began: float):
    flows.poll(lambda: handle.status() in ("success", "failed"), began)
    return handle.result()


async def results_of(handles) -> list[int]:
    return await asyncio.gather(*[each.aresult() for each in handles])


def client(kind: str, seeds: range, size: int) -> list[int]:
    began, workflow = time.perf_counter(), WORKFLOWS[kind]
    sent = app.enqueue_many(workflow.prepare(seed, size) for seed in seeds)
    last = result_of(sent.pop(), began)
    return [*(asyncio.run(results_of(sent)) if sent else ()), last]


def time_wake(kind: str, size: int) -> None:
    """Prints the seconds from the enqueue to the wait, and from the signal to the result."""
    if kind == "chain":
        size -= 2  # The clock and the wait count toward the limit on steps.
    client(kind, range(1), 10)
    enqueued_at, handle = time.time(), pausing.enqueue(kind, size)

    def is_waiting() -> bool:
        record = app.admin.job(handle.id)
        return bool(record) and record.waiting_for == "go"

    flows.poll(is_waiting, time.perf_counter())
    began = time.perf_counter()
    handle.signal(go)
    result, paused_at = result_of(handle, began)
    print(paused_at - enqueued_at, time.perf_counter() - began)
    flows.check([result], kind, range(1), size)


def put_to_sleep(count: int) -> None:
    app.enqueue_many(sleeper.prepare() for _ in range(count))
    flows.poll(lambda: app.admin.counts(name="sleeper")["scheduled"] == count, time.perf_counter())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["wake", kind, size]:
            time_wake(kind, int(size))
        case ["sleep", count]:
            put_to_sleep(int(count))
        case _:
            flows.time_loads(client)
