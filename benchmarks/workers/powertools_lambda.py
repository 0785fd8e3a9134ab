import time

from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)

processor = BatchProcessor(event_type=EventType.SQS)


def handle(record):
    assert record.json_body
    print(f"handled {time.time():.5f}")


def handler(event, context):
    return process_partial_response(event, handle, processor, context)
