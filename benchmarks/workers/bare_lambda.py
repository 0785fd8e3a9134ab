"""The least that Suisha could cost: two of its libraries, and no code of its own."""

import asyncio  # noqa: F401
import time

import msgspec


def handler(event, context):
    for record in event["Records"]:
        assert msgspec.json.decode(record["body"])
        print(f"handled {time.time():.5f}")
    return {"batchItemFailures": []}
