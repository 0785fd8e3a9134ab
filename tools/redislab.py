"""A Redis server on a free loopback port, for tests and benchmarks."""

import socket
import subprocess
import tempfile
import time

import redis


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


class Redis:
    """Use it as a context manager. `stop` and `start` make an outage, which loses no data."""

    def __init__(self, *, password: str = "", cluster: bool = False) -> None:
        self.port, self.bus_port = _free_port(), _free_port()
        self.url = f"redis://{f':{password}@' * bool(password)}127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url, decode_responses=True)
        self._folder = tempfile.TemporaryDirectory()
        self._options = ["--requirepass", password] if password else []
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
        self.process.kill()
        self.process.wait()
