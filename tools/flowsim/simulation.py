"""One seed: a random workflow on two workers, with random faults and everything in random order."""

import logging
from collections.abc import Callable, Coroutine, Iterator
from typing import Any
from unittest import mock

import msgspec

from flowsim import audit, programs
from flowsim.programs import Now
from flowsim.worker import Worker
from flowsim.world import LEASE, Crash, Ports, Violation, World
from suisha._admin.dead_letters import reviving
from suisha._core.errors import StoreError, SuishaError
from suisha._core.sqs import Delivery
from suisha._producer.jobs import job_message
from suisha._stores.workflows import Query
from suisha._wire.envelope import WITH_NEEDS, WORKFLOW, Extras
from suisha._worker.inflight import Saved
from suisha._workflows import events, sweeping, waking
from suisha._workflows.state import RESULT, Ending, load, state_in

ID = "the-workflow"
_MOST_TURNS = 30_000
_MOST_TASKS = 5
_MOST_RETRIES = 12

Task = tuple[Ports, Coroutine[Any, Any, object]]
Errand = Callable[[Ports], Coroutine[Any, Any, object]]


class Simulation:
    def __init__(self, seed: int) -> None:
        self.world = world = World(seed)
        self.plan = programs.plan_from(world.random)
        self._workers = [Worker(world), Worker(world)]
        self._tasks: list[Task] = []
        self._errands: list[tuple[float, Errand]] = []
        """What someone outside is yet to do, and from when. It is tried until it has worked."""
        self._waiting_signals: list[Errand] = []
        self._confirmed: dict[str, float] = {}
        self._is_excused = self._was_cancelled = False
        self._retries = 0

    def run(self) -> None:
        """Raises `Violation` unless every guarantee holds."""
        self._start()
        try:
            for _ in range(_MOST_TURNS):
                if not self._turn():
                    return self._judge()
            raise Violation("It never came to an end.")
        finally:
            for ports, _ in list(self._tasks):
                self._kill(ports)
            self.world.db.close()

    def _start(self) -> None:
        world, payload = self.world, msgspec.json.encode({"plan": self.plan}).decode()
        Now.is_mended = False
        extras = Extras(WITH_NEEDS, needs=[WORKFLOW])
        world.put(job_message(ID, "follow", payload, "", world.time, extras))
        for number, (kind, *details) in enumerate(self.plan):
            if kind == "wait":  # It is sent at once, or at about the time of the timeout.
                wait = world.random.choice([0, details[0] or 1]) + world.random.random() ** 3 * 0.3
                self._errands.append((world.time + wait, self._signaller(f"wait-{number}")))

    def _turn(self) -> bool:
        """Does one thing at random. Returns False if there is nothing left to do."""
        world, chance = self.world, self.world.random
        world.time += chance.random() / 500
        if world.faults_left:
            self._do_harm()
        visible = [each for each in world.queue if each.visible_at <= world.time]
        errands = [each for each in self._errands if each[0] <= world.time]
        roll = chance.random()
        if self._tasks and (roll < 0.85 or len(self._tasks) >= _MOST_TASKS):
            self._advance(chance.choice(self._tasks))
        elif errands and (roll < 0.92 or not visible):
            self._errands.remove(errands[0])
            self._send_on(errands[0][1])
        elif visible:
            worker = chance.choice(self._workers)
            self._tasks.append((worker.ports, worker.receive(chance.choice(visible))))
        elif self._tasks:
            self._tick(chance.choice(self._workers).ports)
        else:
            return self._wait()
        return True

    def _do_harm(self) -> None:
        world, chance = self.world, self.world.random
        if self._tasks and world.strikes("crash", 0.012):
            self._kill(chance.choice(self._tasks)[0])
        elif self._tasks and world.strikes("freeze", 0.004):
            # Every lease lapses. The other worker may take, and delete, a message that is in hand.
            chance.choice(self._tasks)[0].frozen_for = chance.choice([0, 10, 60])
            world.time += LEASE + 10
            self._is_excused = True
            self._sweep()
        elif world.queue and world.strikes("duplicate", 0.004):
            world.put(chance.choice(world.queue).sent)
        elif world.queue and world.strikes("second delivery", 0.004):
            chance.choice(world.queue).visible_at, self._is_excused = world.time, True
        elif (
            "purge" not in world.faults
            and self._ending() is False
            and world.strikes("purge", 0.0005)
        ):
            world.queue.clear()
            self._is_excused = True
        elif self._ending() is False and world.strikes("cancel", 0.0007):
            self._was_cancelled = self._is_excused = True
            self._send_on(lambda ports: events.cancel(ports, ID))

    def _wait(self) -> bool:
        """Nothing is running, so the clock goes on to the next thing that is due."""
        world = self.world
        if not world.queue:
            audit.nothing_is_forgotten(world, is_excused=self._is_excused)
        [(due,)] = world.db.execute("SELECT min(due) FROM workflows WHERE due > 0")
        times = [each.visible_at for each in world.queue] + [at for at, _ in self._errands]
        if due is None and not times:
            return self._retry()
        world.time = max(world.time, min(times + [due] * (due is not None)))
        if due is not None and due <= world.time:
            self._sweep()
        return True

    def _retry(self) -> bool:
        """An operator mends what was broken, and retries or redrives the workflow."""
        ending, world = self._ending(), self.world
        if not ending or ending.status == "success":
            return False
        is_expected = self._was_cancelled or "ValueError: " in ending.error
        self._retries += 1
        if not is_expected or ending.refusal or self._retries > _MOST_RETRIES:
            raise Violation(f"It ended as {ending}.")
        Now.is_mended, self._was_cancelled = True, False
        own = [each for each in world.dead_letters if f'"id":"{ID}"' in each.body[:30]]
        world.dead_letters.clear()
        self._errands += [(world.time + 100, each) for each in self._waiting_signals]
        self._waiting_signals.clear()
        if own and ending.status == "failed" and world.random.random() < 0.5:
            letter = Delivery("letter", "", own[-1].body, 1, world.time, own[-1].attributes)
            world.put(reviving.revived(letter, "default", world.time))
        else:
            self._send_on(self._retry_by_hand)
        return True

    async def _retry_by_hand(self, ports: Ports) -> None:
        """An earlier try may have worked, though it seemed to fail."""
        if (ending := self._ending()) and ending.status != "success":
            await waking.wake_if_owed(ports, ID, (await events.retry(ports, ID))[1])

    def _signaller(self, name: str) -> Errand:
        async def signal(ports: Ports) -> None:
            await events.expect(ports, ID)
            try:
                await events.signal(ports, ID, name, Saved(f'"for {name}"'), "once")
            except StoreError:
                raise
            except SuishaError:  # It has ended. If it is retried, it will want the signal.
                self._waiting_signals.append(signal)
            else:
                self._confirmed.setdefault(name, self.world.time)

        return signal

    def _send_on(self, errand: Errand) -> None:
        async def attempt() -> None:
            is_done = False
            try:
                await errand(ports)
                is_done = True
            finally:
                self._is_excused |= ports.has_failed or not is_done
                if not is_done:
                    self._errands.append((self.world.time + 1, errand))

        ports = Ports(self.world)
        self._tasks.append((ports, task := attempt()))
        self._advance((ports, task))

    def _sweep(self) -> None:
        ports = Ports(self.world)
        self._tasks.append((ports, sweeping.sweep(ports)))

    def _tick(self, ports: Ports) -> None:
        for tick in ports.ticks[:1]:
            self._tasks.append((ports, tick()))

    def _advance(self, task: Task) -> None:
        try:
            task[1].send(None)
        except (StopIteration, Crash, StoreError) as end:
            self._tasks.remove(task)
            if isinstance(end, StoreError) and any(task[0] is w.ports for w in self._workers):
                raise Violation("A worker let an error of the store's escape.") from end
        except BaseException:
            self._tasks.remove(task)
            raise

    def _kill(self, ports: Ports) -> None:
        ports.is_dead = True
        for task in [each for each in self._tasks if each[0] is ports]:
            self._advance(task)
        self._workers = [Worker(self.world) if w.ports is ports else w for w in self._workers]

    def _ending(self) -> Ending | bool | None:
        """Returns None if it has not run yet, and False if it has not ended."""
        found = state_in(self.world.read(Query(ID)).header)
        return found and (found.ending or False)

    def _judge(self) -> None:
        world = self.world
        if not self._ending():
            raise Violation("It waits for good, with nothing left to wake it.")
        [saved] = world.values(ID, RESULT)
        if wrong := programs.wrong_in(self.plan, msgspec.json.decode(load(saved, Saved).json)):
            raise Violation(f"The result is wrong: {wrong}.")
        audit.each_step_ended_once(world)
        audit.signal_in_time_won(world, ID, self._confirmed)


def simulate(seeds: range) -> Iterator[tuple[int, list[str], str]]:
    """Yields each seed, its faults, and the guarantee that it broke, if any."""
    with mock.patch.object(logging.getLogger("suisha"), "isEnabledFor", lambda _: False):
        for seed in seeds:
            simulation, violation = Simulation(seed), ""
            try:
                simulation.run()
            except (Violation, Exception) as error:
                violation = f"{type(error).__name__}: {error}"
            yield seed, simulation.world.faults, violation
