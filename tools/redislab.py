"""A Redis server on a free loopback port, and a proxy for one, for tests and benchmarks."""

import contextlib
import hashlib
import socket
import socketserver
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence

import redis

from loopback import free_port

_MOST_ARGUMENTS = 3999
_GUARD = b"""
local real, declared = redis, {}
for _, key in ipairs(KEYS) do declared[key] = true end
local redis = { error_reply = real.error_reply }
function redis.call(command, ...)
  if command:upper() == 'TIME' then error('This Redis command is not allowed from script') end
  for position, key in ipairs({ ... }) do
    if (position == 1 or command:upper() == 'DEL') and not declared[key] then
      error('Script tried to access an undeclared key: ' .. key)
    end
  end
  return real.call(command, ...)
end
"""


class Redis:
    """Use it as a context manager. `stop` and `start` make an outage, which loses no data."""

    def __init__(
        self, *, password: str = "", cluster: bool = False, options: Sequence[str] = ()
    ) -> None:
        self._login = f":{password}@" * bool(password)
        self._address(free_port())
        self.bus_port = free_port()
        self._folder = tempfile.TemporaryDirectory()
        self._options = [*options, *["--requirepass", password] * bool(password)]
        if cluster:
            self._options += ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]

    def __enter__(self) -> "Redis":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [
                "redis-server",
                "--bind",
                "127.0.0.1",
                "--port",
                str(self.port),
                "--save",
                "",
                *self._options,
            ],
            cwd=self._folder.name,
            stdout=subprocess.DEVNULL,
            restore_signals=False,  # So a limit on file size fails a write, as a full disk does.
        )
        deadline = time.monotonic() + 30
        while True:
            try:
                self.client.ping()
                return
            except redis.ConnectionError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def stop(self) -> None:
        self.client.save()
        self.crash()

    def crash(self) -> None:
        """It loses whatever has been written since the last `stop` or SAVE."""
        self.process.kill()
        self.process.wait()

    def move_to(self, port: int) -> None:
        """Takes over the address of a server that has ended, as a promoted replica does."""
        with self.client:
            self.client.config_set("port", port)
        self._address(port)

    def _address(self, port: int) -> None:
        self.port, self.url = port, f"redis://{self._login}127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url, decode_responses=True, socket_timeout=60)


class Proxy(socketserver.ThreadingTCPServer):
    """Stands for a DNS name: a new connection goes to `target`, and an open one stays where it is.

    If `serverless`, it refuses what ElastiCache Serverless does: a script that calls TIME or
    touches a key that it did not declare, and a command of more than 3,999 arguments.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, target: Redis, *, serverless: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.serverless = target, serverless
        self.url = f"redis://127.0.0.1:{self.server_address[1]}/0"
        self._digests: dict[bytes, bytes] = {}
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def restricted(self, command: list[bytes]) -> list[bytes]:
        name = command[0].upper()
        if len(command) > _MOST_ARGUMENTS:
            return [b"TOO-MANY-ARGUMENTS"]
        if name == b"EVALSHA":
            command[1] = self._digests.get(command[1], command[1])
        elif name == b"EVAL" or (name == b"SCRIPT" and command[1].upper() == b"LOAD"):
            position = 1 if name == b"EVAL" else 2
            script = command[position]
            command[position] = _GUARD + script
            self._digests[_digest(script)] = _digest(command[position])
        return command


class _Relay(socketserver.StreamRequestHandler):
    server: Proxy
    disable_nagle_algorithm = True

    def handle(self) -> None:
        address = "127.0.0.1", self.server.target.port
        with contextlib.suppress(OSError), socket.create_connection(address) as upstream:
            threading.Thread(target=self._pass_replies, args=(upstream,), daemon=True).start()
            while header := self.rfile.readline():
                command = [self._argument() for _ in range(int(header[1:]))]
                if self.server.serverless:
                    command = self.server.restricted(command)
                parts = [b"$%d\r\n%s\r\n" % (len(part), part) for part in command]
                upstream.sendall(b"*%d\r\n%s" % (len(parts), b"".join(parts)))
            upstream.shutdown(socket.SHUT_RDWR)

    def _argument(self) -> bytes:
        return self.rfile.read(int(self.rfile.readline()[1:]) + 2)[:-2]

    def _pass_replies(self, upstream: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while replies := upstream.recv(65_536):
                self.connection.sendall(replies)
            self.connection.shutdown(socket.SHUT_RDWR)


def _digest(script: bytes) -> bytes:
    return hashlib.sha1(script, usedforsecurity=False).hexdigest().encode()
