"""An app's resources, as a Terraform module."""

import re
from collections.abc import Iterator

from ..._core import sqs
from .hcl import Code, block, expression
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

_HEAD = """\
# The queues of a Suisha app, printed by: suisha infra --format terraform
# Terraform deletes a queue that leaves this file, with its messages. Read the plan."""
_KEPT = block("lifecycle", prevent_destroy=True)
_HERE = {"aws_partition": "partition", "aws_region": "region", "aws_caller_identity": "account_id"}
"""The data sources that tell the parts of an ARN, each with its attribute."""


def module(needed: Resources) -> str:
    labels = needed.labels(lambda name: re.sub(r"[^\w-]|^(?=[\d-])", "_", name), "_")
    resources = [
        *(_queue(queue, labels) for queue in needed.queues),
        *(_alarm(alarm, labels[alarm.queue]) for alarm in needed.alarms),
        *(_bucket(*needed.payloads) if needed.payloads else ()),
        *(_sweep() if needed.sweeps else ()),
    ]
    used = [source for source in _HERE if any(f"data.{source}." in each for each in resources)]
    sources = [block(f'data "{source}" "suisha"') for source in used]
    return "\n\n".join([_HEAD, *map(_variable, needed.parameters), *sources, *resources]) + "\n"


def _snake(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


def _var(parameter: Parameter) -> str:
    return f"var.{_snake(parameter.name)}"


def _variable(parameter: Parameter) -> str:
    name, least = _snake(parameter.name), parameter.least
    check = block(
        "validation",
        condition=Code(f"var.{name} >= {least}"),
        error_message=f"The least that {name} can be is {least}.",
    )
    return block(
        f'variable "{name}"',
        check if least else "",
        description=parameter.description,
        type=Code({str: "string", int: "number", bool: "bool"}[type(parameter.default)]),
        default=parameter.default,
    )


def _queue(queue: Queue, labels: dict[str, str]) -> str:
    policy = None
    if target := queue.dead_letters:
        fields = {
            "deadLetterTargetArn": _arn(target, labels),
            "maxReceiveCount": queue.max_receives,
        }
        policy = Code(f"jsonencode({expression(fields)})")
    return block(
        f'resource "aws_sqs_queue" "{labels[queue.name]}"',
        _KEPT,
        name=queue.name,
        fifo_queue=sqs.is_fifo(queue.name) or None,
        visibility_timeout_seconds=queue.visibility,
        message_retention_seconds=queue.retention,
        max_message_size=sqs.MAX_BYTES,  # The provider's default is a quarter of SQS's.
        redrive_policy=policy,
    )


def _arn(address: str, labels: dict[str, str]) -> Code:
    if is_name(address):
        return Code(f"aws_sqs_queue.{labels[address]}.arn")
    here = [f"${{data.{source}.suisha.{attribute}}}" for source, attribute in _HERE.items()]
    return Code(f'"{arn_elsewhere(address, *here)}"')


def _alarm(alarm: Alarm, label: str) -> str:
    """Terraform needs a name, unique in the account, where CloudFormation makes one up."""
    kind, queue = alarm.kind.lower() or "dead", sqs.name_in(alarm.queue)
    settings = {
        _snake(name): Code(_var(value)) if isinstance(value, Parameter) else value
        for name, value in alarm.settings.items()
    }
    return block(
        f'resource "aws_cloudwatch_metric_alarm" "{kind}_{label}"',
        alarm_name=f"suisha-{kind}-{queue}",
        **settings,
        dimensions={"QueueName": queue},
        alarm_actions=Code(f"compact([{_var(ALARM_TOPIC)}])"),
    )


def _bucket(name: str, prefix: str) -> Iterator[str]:
    count = Code(f"{_var(CREATE_BUCKET)} ? 1 : 0")
    yield block('resource "aws_s3_bucket" "payloads"', _KEPT, count=count, bucket=name)
    yield block(
        'resource "aws_s3_bucket_lifecycle_configuration" "payloads"',
        block(
            "rule",
            block("filter", prefix=prefix),
            block("expiration", days=Code(_var(PAYLOAD_DAYS))),
            id="suisha-payloads",
            status="Enabled",
        ),
        count=count,
        bucket=Code("aws_s3_bucket.payloads[0].id"),
    )


def _sweep() -> Iterator[str]:
    count, function = Code(f'{_var(FUNCTION)} == "" ? 0 : 1'), Code(_var(FUNCTION))
    yield block(
        'resource "aws_cloudwatch_event_rule" "sweep"',
        count=count,
        name_prefix="suisha-sweep-",
        description=SWEEP_PURPOSE,
        schedule_expression=SWEEP_RATE,
    )
    yield block(
        'resource "aws_cloudwatch_event_target" "sweep"',
        count=count,
        rule=Code("aws_cloudwatch_event_rule.sweep[0].name"),
        target_id="sweep",
        arn=function,
    )
    yield block(
        'resource "aws_lambda_permission" "sweep"',
        count=count,
        action="lambda:InvokeFunction",
        function_name=function,
        principal="events.amazonaws.com",
        source_arn=Code("aws_cloudwatch_event_rule.sweep[0].arn"),
    )
