"""What an app needs in AWS, as plain data for each format to print. It makes no request."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from ..._brokers.addresses import locate
from ..._core import sqs
from ..._core.errors import ConfigError
from ..._core.specs import Plan, QueueSpec
from ..queues import layout_of
from ..setup import Setup

NO_QUEUES = (
    "This app has no queues, so it needs nothing in AWS. If its handlers are declared in other "
    'modules, list those: App(imports=["shop.jobs"]).'
)


class Parameter(Struct, frozen=True):
    """A value that is chosen when the resources are deployed."""

    name: str
    default: str | int | bool
    description: str
    least: int | None = None


ALARM_TOPIC = Parameter("AlarmTopic", "", "An SNS topic's ARN, for the alarms.")
OLDEST = Parameter(
    "OldestMessageSeconds", 3600, "The age of a queue's oldest message that raises an alarm.", 60
)
CREATE_BUCKET = Parameter(
    "CreatePayloadBucket", False, "Whether to create the payload bucket, with its lifecycle rule."
)
"""It is off by default: the bucket may exist, and a rule for it would replace those that it has."""
PAYLOAD_DAYS = Parameter(
    "PayloadDays",
    90,
    "How long payloads are kept. It must exceed your longest delay by 28 days.",
    2 * sqs.DEAD_LETTER_QUEUE.retention // 86_400 + 1,
)
FUNCTION = Parameter("ScheduledFunction", "", "If the app runs only on Lambda, its function's ARN.")
SWEEP_PURPOSE = "Has the function wake its workflows, and empty its outbox."
SWEEP_RATE = "rate(1 minute)"


class Queue(Struct, frozen=True):
    name: str
    retention: int
    visibility: int | None = None
    dead_letters: str | None = None
    """The name of another of the queues, or the URL or ARN of one that is made elsewhere."""
    max_receives: int | None = None


class Alarm(Struct, frozen=True):
    """It goes off when the queue's metric is above the threshold."""

    kind: str
    """It begins the alarm's label. That of an alarm on dead letters is empty."""
    queue: str
    """The queue's address."""
    description: str
    metric: str
    threshold: int | Parameter

    @property
    def settings(self) -> dict[str, str | int | Parameter]:
        """By CloudWatch's names for them."""
        return {
            "AlarmDescription": self.description,
            "Namespace": "AWS/SQS",
            "MetricName": self.metric,
            "Statistic": "Maximum",
            "Period": 300,
            "EvaluationPeriods": 1,
            "Threshold": self.threshold,
            "ComparisonOperator": "GreaterThanThreshold",
            "TreatMissingData": "notBreaching",
        }


class Resources(Struct, frozen=True):
    addresses: Sequence[str]
    """Of the queues and their dead-letter queues. Labels depend on this order, and a deployed queue
    whose label changes is taken for a new one."""
    queues: Sequence[Queue]
    dead_alarms: Sequence[Alarm]
    age_alarms: Sequence[Alarm]
    payloads: tuple[str, str] | None
    """The bucket, and the prefix that its lifecycle rule applies to."""
    sweeps: bool
    """The app has an outbox or workflows, so on Lambda its function needs a schedule."""

    @property
    def alarms(self) -> list[Alarm]:
        return [*self.dead_alarms, *self.age_alarms]

    @property
    def parameters(self) -> list[Parameter]:
        return [
            *[ALARM_TOPIC] * bool(self.alarms),
            *[OLDEST] * bool(self.age_alarms),
            *[CREATE_BUCKET, PAYLOAD_DAYS] * bool(self.payloads),
            *[FUNCTION] * self.sweeps,
        ]

    def labels(self, spell: Callable[[str], str], tie: str) -> dict[str, str]:
        """Gives each queue a label of its own, though `spell` may turn two names into one."""
        labels: dict[str, str] = {}
        for address in self.addresses:
            wanted = spell(address)
            while wanted in labels.values():
                wanted += f"{tie}{len(labels)}"
            labels[address] = wanted
        return labels


def needed_by(setup: Setup) -> Resources:
    """It leaves out queues that are given by URL or ARN, or are only remote."""
    plan = setup.plan()
    ours = {
        queue.address: queue
        for queue in plan.queues
        if (queue.is_declared or plan.handlers_on(queue.name)) and is_name(queue.address)
    }
    _check_some(ours, plan)
    targets = _dead_letter_queues(ours, plan)
    holders = set(targets.values())
    queues: dict[str, Queue] = {}
    dead_alarms: dict[str, Alarm] = {}
    addresses, age_alarms = [], []
    for address, queue in ours.items():
        if address in holders and address not in targets:
            continue  # It is made with the queue whose dead letters it holds.
        layout = layout_of(queue, plan.most_attempts(queue.name))
        holds = address in holders or any(other.dead_letters == address for other in plan.queues)
        retention = (sqs.DEAD_LETTER_QUEUE if holds else layout).retention
        target = targets.get(address)
        addresses += [address, target] if target else [address]
        queues[address] = Queue(address, retention, layout.visibility, target, layout.max_receives)
        if target:
            if is_name(target):
                queues.setdefault(target, Queue(target, sqs.DEAD_LETTER_QUEUE.retention))
            words = f"Messages have died. Run: suisha dead list {queue.name}"
            dead_alarms[target] = Alarm("", target, words, "ApproximateNumberOfMessagesVisible", 0)
        if not holds or plan.handlers_on(queue.name):
            words = f"Messages have waited too long in {queue.name}. Run: suisha doctor"
            age_alarms.append(Alarm("Age", address, words, "ApproximateAgeOfOldestMessage", OLDEST))
    sweeps = setup.has_outbox or any(job.driver for job in plan.jobs.values())
    return Resources(
        [*dict.fromkeys(addresses)],
        [*queues.values()],
        [*dead_alarms.values()],
        age_alarms,
        setup.payloads,
        sweeps,
    )


def arn_elsewhere(address: str, partition: str, region: str, account: str) -> str:
    """The ARN of a dead-letter queue that is made elsewhere. SQS demands that it is in the account
    and region of its source, which fill in what its URL does not say."""
    if address.startswith("arn:"):
        return address
    name, _, its_region, its_account = locate(address)
    return f"arn:{partition}:sqs:{its_region or region}:{its_account or account}:{name}"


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
            if last != address:  # Neither format can make queues that depend on each other.
                targets[address] = target
    return targets


def _check_some(ours: dict[str, QueueSpec], plan: Plan) -> None:
    if not plan.queues:
        raise ConfigError(NO_QUEUES)
    if not ours:
        raise ConfigError(
            "This app has no queue of its own, so there is no template to print: each is given by "
            "URL or ARN, or is only sent remote jobs."
        )
