"""Celery's canvas: chains, and a chord. Results are in Redis, which pushes them to the client."""

import os

import flows
from celery import chain, chord
from celery_jobs import app

app.conf.update(
    result_backend=os.environ["REDIS"], task_ignore_result=False, worker_prefetch_multiplier=0
)
add_one = app.task(name="add_one")(flows.add_one)


@app.task(name="total")
def total(numbers: list[int]) -> int:
    return sum(numbers)


def start(kind: str, seed: int, size: int):
    if kind == "chain":
        return chain(add_one.s(seed), *[add_one.s() for _ in range(size - 1)]).delay()
    return chord([add_one.s(seed + n) for n in range(size)], total.s()).delay()


def client(kind: str, seeds: range, size: int) -> list[int]:
    results = [start(kind, seed, size) for seed in seeds]
    return [each.get(timeout=flows.PATIENCE, follow_parents=False) for each in results]


if __name__ == "__main__":
    flows.time_loads(client)
