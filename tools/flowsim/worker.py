"""A simulated worker: the real router, features, run and settler, around the simulated ports."""

from collections.abc import Coroutine
from functools import cache
from typing import Any

from flowsim import audit
from flowsim.programs import Now, app
from flowsim.world import DEAD_LETTERS, LEASE, QUEUE, Message, Ports, World
from suisha._core.clock import Clock
from suisha._core.outage import Outage
from suisha._core.outcomes import DONE, HAND_BACK, Outcome
from suisha._core.specs import Plan, QueueSpec
from suisha._core.sqs import Delivery, Outgoing, QueueInfo
from suisha._telemetry.events import Events
from suisha._wire.envelope import CHILD, WORKFLOW
from suisha._worker.call import Call, Result
from suisha._worker.execution import decoding, reports
from suisha._worker.execution.failures import RecentFailures
from suisha._worker.inflight import InFlight
from suisha._worker.queue.router import Router
from suisha._worker.queue.settler import Settler
from suisha._worker.reporting.reporter import Reporter
from suisha._workflows.children import Children
from suisha._workflows.feature import Runs
from suisha._workflows.running.door import Attempt, Door
from suisha._workflows.running.run import Run

_SPEC = QueueSpec(name=QUEUE, address=QUEUE, dead_letters=DEAD_LETTERS)


@cache
def _plan() -> Plan:
    return app._wiring.plan()


class _Door(Door):
    def __init__(self, ports: Ports, held: InFlight) -> None:
        self._ports, self._held = ports, held

    async def io(self, work: Coroutine[Any, Any, Any]) -> Any:
        return await work

    async def call(self, attempt: Attempt) -> object:
        if not self._ports.is_dead:
            audit.step_may_start(self._ports.world, self._held.id, attempt.step)
        await self._ports.pause()
        return _call(self._ports.world, attempt.number, attempt.call)

    def may_start(self, _function: object) -> bool:
        return not self._ports.world.strikes("shutdown", 0.03)


def _call(world: World, attempt: int, function: Any) -> Any:
    Now.attempt, Now.nonce = attempt, world.random.getrandbits(40)
    return function()


class _Sender:
    def __init__(self, ports: Ports) -> None:
        self._ports = ports

    async def send(self, queue: str, message: Outgoing) -> Any:
        return await self._ports.send(queue, message) or "sent"


class Worker:
    def __init__(self, world: World) -> None:
        self.world, self.ports = world, Ports(world)
        self._runs = Runs(self.ports)
        features = {WORKFLOW: self._runs, CHILD: Children(self.ports)}
        broadcasts, now = (world.cancelled, world.superseded), self.ports.now
        self._router = Router(_SPEC, _plan(), *broadcasts, features.get, None, now, gives_up=True)
        unused: Any = dict.fromkeys(("leases", "attempts", "broker", "background", "shutdown"))
        self._settler = Settler(
            _SPEC,
            info=QueueInfo(),
            retry=_plan().retry,
            reporter=Reporter(Events({}), None, None),
            sender=_Sender(self.ports),
            storage=None,
            outage=Outage(lambda _: None),
            clock=Clock(now, now),
            **unused,
        )

    def receive(self, message: Message) -> Coroutine[Any, Any, None]:
        sent, world = message.sent, self.world
        message.receives += 1
        message.visible_at = world.time + LEASE
        delivery = Delivery(
            message.id, "", sent.body, message.receives, world.time, sent.attributes
        )
        return self._handle(message, InFlight(delivery, QUEUE, 0, 0))

    async def settle(self, message: Message, held: InFlight) -> None:
        wait = await self._settler.move(held)
        await self.ports.pause()
        if wait is not None:
            message.visible_at = self.world.time + wait
        elif message in self.world.queue:
            self.world.queue.remove(message)

    async def _handle(self, message: Message, held: InFlight) -> None:
        self._router.route(held)
        was_done = audit.has_filled_its_slot(self.world, held)
        for feature in held.features:
            if not held.outcome:
                await feature.admit(held)
        await self.ports.pause()
        if not held.outcome and self.world.strikes("hand-back", 0.01):
            held.outcome = HAND_BACK
        if not held.outcome:
            call = decoding.job_call(held.handler, held)
            if call.handler.driver:
                result = await self._run_workflow(call)
            else:
                audit.child_may_start(held, was_done)
                result = await self._run_job(call)
            [(_, held.outcome, held.run)] = reports.conclude(call, result, RecentFailures(), True)
        await self.settle(message, held)

    async def _run_job(self, call: Call) -> Result:
        await self.ports.pause()
        try:
            value = _call(self.world, call.first.attempt, call.functions[0])
        except ValueError as error:
            return Result(error.with_traceback(None), began=self.world.time)
        return Result(DONE, value, began=self.world.time)

    async def _run_workflow(self, call: Call) -> Result:
        held, lease = call.first, await self._runs.take(call.first)
        if isinstance(lease, Outcome):
            return Result(lease)
        run = Run(held, lease, _Door(self.ports, held), call.handler.retry)
        flow = call.handler.driver._make_flow(run)
        outcome, value = await run.execute(lambda: call.functions[0]()(flow))
        if outcome.error and not isinstance(outcome.error, Exception):
            raise outcome.error
        return Result(outcome, value, began=self.world.time)
