"""An app's queues and their alarms, as a CloudFormation template. It makes no request."""

import re
from typing import Any

from .._brokers.addresses import locate
from .._core import sqs
from .._core.errors import ConfigError
from .._core.specs import Plan, QueueSpec
from .queues import layout_of

NO_QUEUES = (
    "This app has no queues, so it needs nothing in AWS. If its handlers are declared in other "
    'modules, list those: App(imports=["shop.jobs"]).'
)
_MOST_RESOURCES = 500
_CONDITIONS: dict[str, tuple[str, Any]] = {
    "AlarmTopic": ("NoTopic", {"Fn::Equals": [{"Ref": "AlarmTopic"}, ""]}),
    "ScheduledFunction": (
        "Sweeps",
        {"Fn::Not": [{"Fn::Equals": [{"Ref": "ScheduledFunction"}, ""]}]},
    ),
}
_SWEEP_SCHEDULE = {
    "SweepSchedule": {
        "Type": "AWS::Events::Rule",
        "Condition": "Sweeps",
        "Properties": {
            "Description": "Has the function wake its workflows, and empty its outbox.",
            "ScheduleExpression": "rate(1 minute)",
            "Targets": [{"Id": "sweep", "Arn": {"Ref": "ScheduledFunction"}}],
        },
    },
    "SweepPermission": {
        "Type": "AWS::Lambda::Permission",
        "Condition": "Sweeps",
        "Properties": {
            "Action": "lambda:InvokeFunction",
            "FunctionName": {"Ref": "ScheduledFunction"},
            "Principal": "events.amazonaws.com",
            "SourceArn": {"Fn::GetAtt": ["SweepSchedule", "Arn"]},
        },
    },
}


def cloudformation(plan: Plan, *, sweeps: bool) -> dict[str, Any]:
    """Builds the template. It leaves out queues that are given by URL or ARN, or are only
    remote. An app that `sweeps` an outbox or workflows also gets a schedule for its Lambda
    function."""
    ours = {
        queue.address: queue
        for queue in plan.queues
        if (queue.is_declared or plan.handlers_on(queue.name)) and is_name(queue.address)
    }
    targets = _dead_letter_queues(ours, plan)
    holders = set(targets.values())
    resources: dict[str, Any] = {}
    names: dict[str, str] = {}

    def logical(name: str) -> str:
        wanted = "Queue" + re.sub("[^A-Za-z0-9]", "", name.title())
        while name not in names and wanted in names.values():
            wanted += f"N{len(names)}"
        return names.setdefault(name, wanted)

    for address, queue in ours.items():
        if address in holders and address not in targets:
            continue  # It is made with the queue whose dead letters it holds.
        layout = layout_of(queue, plan.most_attempts(queue.name))
        holds = address in holders or any(other.dead_letters == address for other in plan.queues)
        retention = (sqs.DEAD_LETTER_QUEUE if holds else layout).retention
        settings = {"VisibilityTimeout": layout.visibility, "MessageRetentionPeriod": retention}
        resources[logical(address)] = resource = _queue(address, settings)
        if target := targets.get(address):
            arn: Any = _elsewhere(target)
            if is_name(target):
                settings = {"MessageRetentionPeriod": sqs.DEAD_LETTER_QUEUE.retention}
                resources.setdefault(logical(target), _queue(target, settings))
                arn = {"Fn::GetAtt": [logical(target), "Arn"]}
            policy = {"deadLetterTargetArn": arn, "maxReceiveCount": layout.max_receives}
            resource["Properties"]["RedrivePolicy"] = policy
            resources[f"Alarm{logical(target)}"] = _alarm(sqs.name_in(target), queue.name)
    _check_count(len(resources), plan)
    optional = {"AlarmTopic": "An SNS topic's ARN, for the alarms."} if targets else {}
    if sweeps:
        optional["ScheduledFunction"] = "If the app runs only on Lambda, its function's ARN."
        resources |= _SWEEP_SCHEDULE
    parameters = {
        "Parameters": {
            name: {"Type": "String", "Default": "", "Description": words}
            for name, words in optional.items()
        },
        "Conditions": dict(_CONDITIONS[name] for name in optional),
    }
    return {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "The queues of a Suisha app.",
        **(parameters if optional else {}),
        "Resources": resources,
    }


def is_name(address: str) -> bool:
    return address == sqs.name_in(address)


def planned_dead_letters(queue: QueueSpec) -> str | None:
    """The dead-letter queue that Suisha gives a queue which it makes."""
    return None if queue.blocks else queue.dead_letters or layout_of(queue, 1).dead_letters


def _dead_letter_queues(ours: dict[str, QueueSpec], plan: Plan) -> dict[str, str]:
    """Returns each queue's dead-letter queue. A dead-letter queue gets its own only if it is
    handled."""
    wanted = {address: planned_dead_letters(queue) for address, queue in ours.items()}
    holders = {*wanted.values(), *(queue.dead_letters for queue in plan.queues)}
    targets: dict[str, str] = {}
    for address, target in wanted.items():
        if target and (address not in holders or plan.handlers_on(ours[address].name)):
            last = target
            while last in targets:
                last = targets[last]
            if last != address:  # CloudFormation cannot make queues that depend on each other.
                targets[address] = target
    return targets


def _elsewhere(address: str) -> Any:
    """The ARN of a dead-letter queue that is not in the template. SQS demands that it is in the
    account and region of its source, which fill in what its URL does not say."""
    if address.startswith("arn:"):
        return address
    name, _, region, account = locate(address)
    place = f"{region or '${AWS::Region}'}:{account or '${AWS::AccountId}'}"
    return {"Fn::Sub": f"arn:${{AWS::Partition}}:sqs:{place}:{name}"}


def _check_count(resources: int, plan: Plan) -> None:
    if not plan.queues:
        raise ConfigError(NO_QUEUES)
    if not resources:
        raise ConfigError(
            "This app has no queue of its own, so there is no template to print: each is given by "
            "URL or ARN, or is only sent remote jobs."
        )
    if resources > _MOST_RESOURCES:
        raise ConfigError(
            f"This app's queues and alarms come to {resources:,} resources, and a CloudFormation "
            f"stack holds {_MOST_RESOURCES}. Make the queues with: suisha queues create"
        )


def _queue(name: str, settings: dict[str, int]) -> dict[str, Any]:
    """The queue is retained when it leaves the stack, so that its messages survive.

    It is not retained if the stack's creation fails, since its name would block the next try.
    """
    fifo = {"FifoQueue": True} if sqs.is_fifo(name) else {}
    return {
        "Type": "AWS::SQS::Queue",
        "DeletionPolicy": "RetainExceptOnCreate",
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
