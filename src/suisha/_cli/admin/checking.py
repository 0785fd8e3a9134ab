"""`suisha doctor` and `suisha infra`"""

import enum
from typing import Annotated

import typer

from ..._core import io
from .. import loading, output, stopping
from ..options import AppOption, Broker, Json


class Format(enum.StrEnum):
    CLOUDFORMATION = "cloudformation"
    TERRAFORM = "terraform"
    IAM = "iam"


def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Also try SQS, on temporary queues, and the store.")
    ] = False,
    json: Json = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Check the credentials, the clock, the queues and the store against the app."""
    loaded = loading.load(app, broker, optional=True)
    findings = loaded.admin.doctor()
    if live:
        from ..._admin.live import trial

        stopping.clean_up_on_hang_up()
        wiring = loaded._wiring
        findings += io.run(trial.examine(wiring.plan(), wiring.prefix, wiring.services))
    if json:
        output.json(findings)
    for finding in findings if not json else ():
        output.line(f"{finding.level:<9}{finding.subject}: {finding.text}")
    raise typer.Exit(any(finding.level == "problem" for finding in findings))


def infra(
    format: Annotated[Format, typer.Option()] = Format.CLOUDFORMATION,
    protect: Annotated[
        bool, typer.Option("--protect", help="Let the policy allow: suisha worker --protect")
    ] = False,
    app: AppOption = None,
) -> None:
    """Print the app's queues and alarms as CloudFormation or Terraform, or its IAM policy."""
    if protect and format is not Format.IAM:
        raise typer.BadParameter(
            f"It adds a permission, and --format {format} prints none. Use --format iam.",
            param_hint="--protect",
        )
    admin = loading.load(app, "sqs").admin
    if format is Format.TERRAFORM:
        typer.echo(admin.terraform(), nl=False)
    elif format is Format.IAM:
        output.json(admin.iam_policy(protect=protect))
    else:
        output.json(admin.cloudformation())
