"""An app's resources, as a CloudFormation template."""

import re
from typing import Any

from msgspec.structs import replace

from ..._core import sqs
from ..._core.errors import ConfigError
from ..._core.outage import log
from .resources import (
    ALARM_TOPIC,
    CREATE_BUCKET,
    FUNCTION,
    PAYLOAD_DAYS,
    SWEEP_PURPOSE,
    SWEEP_RATE,
    Alarm,
    Parameter,
    Queue,
    Resources,
    arn_elsewhere,
    is_name,
)

_MOST_RESOURCES = 500
_RETAINED = {"DeletionPolicy": "RetainExceptOnCreate", "UpdateReplacePolicy": "Retain"}
"""What holds messages is kept when it leaves the stack. It is not kept if the stack's creation
fails, since its name would block the next try."""


def template(needed: Resources) -> dict[str, Any]:
    resources = _resources(needed)
    if len(resources) > _MOST_RESOURCES:
        needed = replace(needed, age_alarms=())
        resources = _resources(needed)
        if len(resources) > _MOST_RESOURCES:
            raise ConfigError(
                f"This app's queues and alarms come to {len(resources):,} resources, and a "
                f"CloudFormation stack holds {_MOST_RESOURCES}. Use --format terraform, or make "
                "the queues with: suisha queues create"
            )
        log.warning(
            "The template leaves out the alarms on the age of messages, since a CloudFormation "
            "stack holds only %d resources. --format terraform has them.",
            _MOST_RESOURCES,
        )
    conditions = {
        ALARM_TOPIC: ("NoTopic", {"Fn::Equals": [_ref(ALARM_TOPIC), ""]}),
        CREATE_BUCKET: ("MakesBucket", {"Fn::Equals": [_ref(CREATE_BUCKET), "true"]}),
        FUNCTION: ("Sweeps", {"Fn::Not": [{"Fn::Equals": [_ref(FUNCTION), ""]}]}),
    }
    sections = {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": "The queues of a Suisha app.",
        "Parameters": {each.name: _parameter(each) for each in needed.parameters},
        "Conditions": dict(conditions[each] for each in needed.parameters if each in conditions),
        "Resources": resources,
    }
    return {name: section for name, section in sections.items() if section}


def _resources(needed: Resources) -> dict[str, Any]:
    labels = needed.labels(lambda name: "Queue" + re.sub("[^A-Za-z0-9]", "", name.title()), "N")
    return {
        **{labels[queue.name]: _queue(queue, labels) for queue in needed.queues},
        **{f"{alarm.kind}Alarm{labels[alarm.queue]}": _alarm(alarm) for alarm in needed.alarms},
        **({"PayloadBucket": _bucket(*needed.payloads)} if needed.payloads else {}),
        **(_sweep() if needed.sweeps else {}),
    }


def _ref(value: object) -> object:
    return {"Ref": value.name} if isinstance(value, Parameter) else value


def _parameter(parameter: Parameter) -> dict[str, Any]:
    found = {"Type": "String", "Default": parameter.default, "Description": parameter.description}
    if isinstance(parameter.default, bool):
        return found | {
            "Default": str(parameter.default).lower(),
            "AllowedValues": ["true", "false"],
        }
    return found | {"Type": "Number", "MinValue": parameter.least} if parameter.least else found


def _queue(queue: Queue, labels: dict[str, str]) -> dict[str, Any]:
    properties = {
        "QueueName": queue.name,
        "FifoQueue": sqs.is_fifo(queue.name),
        "VisibilityTimeout": queue.visibility,
        "MessageRetentionPeriod": queue.retention,
        "RedrivePolicy": queue.dead_letters
        and {
            "deadLetterTargetArn": _arn(queue.dead_letters, labels),
            "maxReceiveCount": queue.max_receives,
        },
    }
    given = {name: value for name, value in properties.items() if value}
    return {"Type": "AWS::SQS::Queue", **_RETAINED, "Properties": given}


def _arn(address: str, labels: dict[str, str]) -> object:
    if is_name(address):
        return {"Fn::GetAtt": [labels[address], "Arn"]}
    arn = arn_elsewhere(address, "${AWS::Partition}", "${AWS::Region}", "${AWS::AccountId}")
    return arn if arn == address else {"Fn::Sub": arn}


def _alarm(alarm: Alarm) -> dict[str, Any]:
    return {
        "Type": "AWS::CloudWatch::Alarm",
        "Properties": {
            **{name: _ref(value) for name, value in alarm.settings.items()},
            "Dimensions": [{"Name": "QueueName", "Value": sqs.name_in(alarm.queue)}],
            "AlarmActions": {"Fn::If": ["NoTopic", [], [_ref(ALARM_TOPIC)]]},
        },
    }


def _bucket(name: str, prefix: str) -> dict[str, Any]:
    rule = {"Id": "suisha-payloads", "Status": "Enabled", "Prefix": prefix}
    rules = [rule | {"ExpirationInDays": _ref(PAYLOAD_DAYS)}]
    return {
        "Type": "AWS::S3::Bucket",
        "Condition": "MakesBucket",
        **_RETAINED,
        "Properties": {"BucketName": name, "LifecycleConfiguration": {"Rules": rules}},
    }


def _sweep() -> dict[str, Any]:
    return {
        "SweepSchedule": {
            "Type": "AWS::Events::Rule",
            "Condition": "Sweeps",
            "Properties": {
                "Description": SWEEP_PURPOSE,
                "ScheduleExpression": SWEEP_RATE,
                "Targets": [{"Id": "sweep", "Arn": _ref(FUNCTION)}],
            },
        },
        "SweepPermission": {
            "Type": "AWS::Lambda::Permission",
            "Condition": "Sweeps",
            "Properties": {
                "Action": "lambda:InvokeFunction",
                "FunctionName": _ref(FUNCTION),
                "Principal": "events.amazonaws.com",
                "SourceArn": {"Fn::GetAtt": ["SweepSchedule", "Arn"]},
            },
        },
    }
