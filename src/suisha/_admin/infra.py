"""What an app needs in AWS, as CloudFormation and as an IAM policy. It makes no request."""

import re
from collections import defaultdict
from typing import Any

from .._core import sqs
from .._core.specs import Plan, QueueSpec
from .queues import layout_of

_WORK = ["ChangeMessageVisibility", "DeleteMessage", "GetQueueAttributes", "ReceiveMessage"]
_ACCOUNT_IN_URL = re.compile(r"https?://(?:sqs\.)?([a-z]{2,4}(?:-[a-z]+)+-\d+)?[^/]*/(\d{12})/")


def cloudformation(plan: Plan) -> dict[str, Any]:
    """Queues that are given by URL or ARN, or only sent to as remote, are someone else's."""
    resources: dict[str, Any] = {}
    names: dict[str, str] = {}

    def logical(name: str) -> str:
        wanted = "Queue" + re.sub("[^A-Za-z0-9]", "", name.title())
        taken = name not in names and wanted in names.values()
        return names.setdefault(name, f"{wanted}N{len(names)}" if taken else wanted)

    targets = {_dead_letters(queue, plan) for queue in plan.queues}
    for queue in plan.queues:
        is_ours = queue.is_declared or plan.handlers_on(queue.name)
        if not is_ours or queue.address != sqs.name_in(queue.address) or queue.address in targets:
            continue
        layout = layout_of(queue, plan.most_attempts(queue.name))
        settings = {
            "VisibilityTimeout": layout.visibility,
            "MessageRetentionPeriod": layout.retention,
        }
        resources[logical(queue.address)] = resource = _queue(queue.address, settings)
        if target := _dead_letters(queue, plan):
            arn: Any = _arn(target)
            if target == sqs.name_in(target):
                retention = {"MessageRetentionPeriod": sqs.DEAD_LETTER_QUEUE.retention}
                resources[logical(target)] = _queue(target, retention)
                arn = {"Fn::GetAtt": [logical(target), "Arn"]}
            policy = {"deadLetterTargetArn": arn, "maxReceiveCount": layout.max_receives}
            resource["Properties"]["RedrivePolicy"] = policy
            resources[f"Alarm{logical(target)}"] = _alarm(sqs.name_in(target), queue.name)
    topic = {"Type": "String", "Default": "", "Description": "An SNS topic's ARN, for the alarms."}
    alarms = any(name.startswith("Alarm") for name in resources)
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "The queues of a Suisha app.",
        **({"Parameters": {"AlarmTopic": topic}} if alarms else {}),
        **(
            {"Conditions": {"NoTopic": {"Fn::Equals": [{"Ref": "AlarmTopic"}, ""]}}}
            if alarms
            else {}
        ),
        "Resources": resources,
    }


def iam(plan: Plan, payloads: tuple[str, str] | None) -> dict[str, Any]:
    """For the app's producers and workers. Operators' commands need more."""
    needs = defaultdict[str, set[str]](set)
    for queue in plan.queues:
        handlers = plan.handlers_on(queue.name)
        if handlers:
            needs[queue.address].update(_WORK)
        if not all(handler.consuming for handler in handlers) or not handlers or queue.is_declared:
            needs[queue.address].add("SendMessage")
        if handlers and (target := _dead_letters(queue, plan)):
            needs[target].add("SendMessage")
    resources = defaultdict[tuple[str, ...], list[str]](list)
    for address, actions in needs.items():
        lookup = {"GetQueueUrl"} if address == sqs.name_in(address) else set()
        resources[tuple(f"sqs:{each}" for each in sorted(actions | lookup))].append(_arn(address))
    if payloads:
        bucket = f"arn:aws:s3:::{payloads[0]}"
        resources["s3:PutObject",] = [f"{bucket}/{payloads[1]}*"]
        resources["s3:GetObject", "s3:ListBucket"] = [bucket, f"{bucket}/*"]
    statements = [
        {"Effect": "Allow", "Action": list(actions), "Resource": arns}
        for actions, arns in resources.items()
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def _dead_letters(queue: QueueSpec, plan: Plan) -> str | None:
    if queue.blocks or any(queue.address == other.dead_letters for other in plan.queues):
        return None
    beside = queue.address.removesuffix(sqs.name_in(queue.address))
    return queue.dead_letters or f"{beside}{layout_of(queue, 1).dead_letters}"


def _arn(address: str) -> str:
    if address.startswith("arn:"):
        return address
    found = _ACCOUNT_IN_URL.match(address)
    region, account = found.groups("*") if found else ("*", "*")
    return f"arn:aws:sqs:{region}:{account}:{sqs.name_in(address)}"


def _queue(name: str, settings: dict[str, int]) -> dict[str, Any]:
    """Removing it from the stack must not delete its messages."""
    fifo = {"FifoQueue": True} if sqs.is_fifo(name) else {}
    return {
        "Type": "AWS::SQS::Queue",
        "DeletionPolicy": "Retain",
        "UpdateReplacePolicy": "Retain",
        "Properties": {"QueueName": name, **fifo, **settings},
    }


def _alarm(dead_letters: str, source: str) -> dict[str, Any]:
    return {
        "Type": "AWS::CloudWatch::Alarm",
        "Properties": {
            "AlarmDescription": f"Messages have died. Run: suisha dead list {source}",
            "Namespace": "AWS/SQS",
            "MetricName": "ApproximateNumberOfMessagesVisible",
            "Dimensions": [{"Name": "QueueName", "Value": dead_letters}],
            "Statistic": "Maximum",
            "Period": 300,
            "EvaluationPeriods": 1,
            "Threshold": 0,
            "ComparisonOperator": "GreaterThanThreshold",
            "TreatMissingData": "notBreaching",
            "AlarmActions": {"Fn::If": ["NoTopic", [], [{"Ref": "AlarmTopic"}]]},
        },
    }
