"""Temporal's worker, or its client. Steps and children are async activities, local if `LOCAL`."""

import asyncio
import os
import sys
import uuid
from datetime import timedelta

import flows
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

PATIENCE = timedelta(seconds=flows.PATIENCE)
execute = workflow.execute_local_activity if os.environ.get("LOCAL") else workflow.execute_activity


@activity.defn
async def add_one(number: int) -> int:
    return flows.add_one(number)


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, number: int, size: int) -> int:
        for _ in range(size):
            number = await execute(add_one, number, start_to_close_timeout=PATIENCE)
        return number


@workflow.defn(name="fan")
class Fan:
    @workflow.run
    async def run(self, seed: int, size: int) -> int:
        calls = [execute(add_one, seed + n, start_to_close_timeout=PATIENCE) for n in range(size)]
        return sum(await asyncio.gather(*calls))


async def work() -> None:
    await Worker(
        connection,
        task_queue="default",
        workflows=[Chain, Fan],
        activities=[add_one],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_task_polls=10,
        max_concurrent_activity_task_polls=10,
    ).run()


async def client(kind: str, seeds: range, size: int) -> list[int]:
    def start(seed: int):
        options = {"id": str(uuid.uuid4()), "task_queue": "default", "execution_timeout": PATIENCE}
        return connection.execute_workflow(kind, args=[seed, size], **options)

    return await asyncio.gather(*map(start, seeds))


if __name__ == "__main__":
    with asyncio.Runner() as runner:
        connection = runner.run(Client.connect(os.environ["TEMPORAL"]))
        if sys.argv[1:] == ["work"]:
            runner.run(work())
        else:
            flows.time_loads(lambda *load: runner.run(client(*load)))
            sys.stdout.flush()
            os._exit(0)  # The SDK's native threads can crash an orderly exit.
