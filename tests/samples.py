"""Bodies in the shapes that AWS's services send."""

import json

TOPIC = "arn:aws:sns:eu-west-1:000000000000:orders"


def sns_envelope(message, **attributes):
    typed = {name: {"Type": type, "Value": value} for name, (type, value) in attributes.items()}
    return json.dumps(
        {
            "Type": "Notification",
            "MessageId": "6f1c0c52-0000-4000-8000-000000000001",
            "TopicArn": TOPIC,
            "Message": message,
            "Timestamp": "2026-01-03T12:00:00.000Z",
            "MessageAttributes": typed,
        }
    )


def s3_notification(*keys):
    found = {"size": 5, "eTag": "e", "versionId": "v", "sequencer": "0A"}
    records = [
        {
            "eventSource": "aws:s3",
            "eventName": "ObjectCreated:Put",
            "eventTime": "2026-01-03T12:00:00.000Z",
            "s3": {"bucket": {"name": "inbox"}, "object": {"key": key, **found}},
        }
        for key in keys
    ]
    return json.dumps({"Records": records})


S3_TEST_EVENT = json.dumps({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "inbox"})


def bus_event(detail, source="shop", detail_type="Order placed"):
    event = {"id": "e1", "source": source, "time": "2026-01-03T12:00:00Z", "detail": detail}
    return json.dumps(event | {"detail-type": detail_type})
