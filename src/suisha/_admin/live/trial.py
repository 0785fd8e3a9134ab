"""Runs the live checks, and sees to it that no temporary queue is left behind."""

from ..._brokers.sqs import SqsBroker
from ..._core.errors import BrokerError
from ..._core.outage import log
from ..._core.specs import Plan
from ..._worker.services import Services
from ..doctor import Finding
from . import checks, messages
from .scratch import Scratch
from .store import StoreTrial

_SUBJECT = "live queues"


async def examine(plan: Plan, prefix: str, services: Services) -> list[Finding]:
    """Cancelling it deletes the temporary queues first."""
    costs = []
    if isinstance(services.broker, SqsBroker):
        scratch = Scratch(services.broker.sdk, prefix)
        found = await _on_sqs(scratch)
        each = ", ".join(f"{count} {action}" for action, count in scratch.requests.most_common())
        costs.append(f"{scratch.requests.total()} requests to SQS ({each or 'none'})")
    else:
        text = "The broker is the embedded one, so SQS was not tried. Add --broker sqs."
        found = [Finding("problem", _SUBJECT, text)]
    if services.storage:
        store, has_workflows = (
            StoreTrial(services.storage),
            any(j.driver for j in plan.jobs.values()),
        )
        found += await checks.run(store.checks(has_workflows=has_workflows))
        costs.append(f"{store.calls} calls to the store")
    return found + [Finding("ok", "live cost", f"It made {' and '.join(costs)}.")] * bool(costs)


async def _on_sqs(scratch: Scratch) -> list[Finding]:
    """One queue is made and deleted first, so a role that may not delete leaves only that one."""
    try:
        if refusal := await _make_first(scratch):
            return [refusal, *await _clear(scratch)]
        if left := await _clear(scratch):
            return left
        found = await checks.run(messages.checks(scratch))
        gone = Finding("ok", _SUBJECT, f"The temporary queues {scratch.stem}-* were deleted.")
        return found + (await _clear(scratch) or [gone])
    except BaseException:
        log.warning("Stopping. The temporary queues %s-* are being deleted.", scratch.stem)
        for finding in await _clear(scratch):
            log.error("%s", finding.text)
        raise
    finally:
        await scratch.close()


async def _make_first(scratch: Scratch) -> Finding | None:
    try:
        await scratch.make("first")
    except BrokerError as error:
        return Finding("problem", _SUBJECT, f"No temporary queue could be made. {error}")
    return None


async def _clear(scratch: Scratch) -> list[Finding]:
    return [
        Finding("problem", _SUBJECT, f'The temporary queue "{name}" is left: delete it. {error}')
        for name, error in (await scratch.clear()).items()
    ]
