"""The campaign's processes: committers, a straggler and relays. One that is killed is replaced."""

import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

import soak.fleet

from .lanes import STOP
from .notes import LANES

STRAGGLER = LANES - 1
"""Its lane."""
COMMITTERS = {"on_sqlalchemy": range(4), "on_asyncio": range(4, 8), "on_django": range(8, 12)}
"""The lanes of each."""
RELAYS = tuple(f"relay {module}" for module in COMMITTERS)


def _relay(module: str) -> tuple[str, ...]:
    return "suisha", "outbox", "relay", "--app", f"outboxsoak.{module}:app"


_COMMANDS = {
    "straggler": ("outboxsoak.straggler", STRAGGLER),
    **{module: (f"outboxsoak.{module}", *lanes) for module, lanes in COMMITTERS.items()},
    **{name: _relay(module) for name, module in zip(RELAYS, COMMITTERS, strict=True)},
}


class Fleet(soak.fleet.Fleet):
    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        super().__init__(folder, variables)
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def replenish(self) -> None:
        for name, command in _COMMANDS.items():
            if name not in self._running:
                self._running[name] = self.start(*command)
            elif self._running[name].poll() is not None:
                raise RuntimeError(f"The process {name} ended by itself. See {self._folder}")

    def kill(self, name: str) -> bool:
        """Returns whether it was the signal that ended it."""
        process = self._running.pop(name)
        process.kill()
        return process.wait() == -signal.SIGKILL

    def stop(self) -> None:
        """The committers finish their transactions and exit. The relays go on."""
        (self._folder / STOP).touch()
        for name in [*COMMITTERS, "straggler"]:
            if self._running[name].wait(90):
                raise RuntimeError(f"The process {name} broke. See {self._folder}")

    def relay_once(self) -> None:
        self.start(*_relay("on_sqlalchemy"), "--once").wait(120)
