"""`suisha doctor` and `suisha infra`"""

import enum
from typing import Annotated

import typer

from .. import loading, output
from ..options import AppOption, Broker, Json


class Format(enum.StrEnum):
    CLOUDFORMATION = "cloudformation"
    IAM = "iam"


def doctor(json: Json = False, app: AppOption = None, broker: Broker = None) -> None:
    """Check the credentials, the clock, the queues and the store against the app."""
    findings = loading.load(app, broker, optional=True).admin.doctor()
    if json:
        output.json(findings)
    for finding in findings if not json else ():
        output.line(f"{finding.level:<9}{finding.subject}: {finding.text}")
    raise typer.Exit(any(finding.level == "problem" for finding in findings))


def infra(
    format: Annotated[Format, typer.Option()] = Format.CLOUDFORMATION, app: AppOption = None
) -> None:
    """Print the app's queues and alarms as CloudFormation, or its IAM policy."""
    admin = loading.load(app, "sqs").admin
    output.json(admin.iam_policy() if format is Format.IAM else admin.cloudformation())
