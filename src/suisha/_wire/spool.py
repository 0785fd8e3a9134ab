"""Lines that have been checked, and wait on disk to be sent."""

import contextlib
import itertools
import struct
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Generic, TypeVar

from .._core.errors import EnqueueError, SuishaError

T = TypeVar("T")

_MOST_IN_MEMORY = 2**22
_SLICE = 10_000
_NUMBER_AND_SIZE = struct.Struct("QQ")


class Spool(Generic[T]):
    """A copy of the lines, since a pipe cannot be read twice and a file may change meanwhile.

    Each line goes through `parse` as it is taken. `unit` is what their numbers count.
    """

    def __init__(self, parse: Callable[[str], T], unit: str) -> None:
        self._parse = parse
        self._unit = unit
        self._count = 0
        self._file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        return (self._parse(line) for _, line in self._numbered())

    def add(self, number: int, line: str) -> None:
        data = line.encode()
        try:
            self._file.write(_NUMBER_AND_SIZE.pack(number, len(data)) + data)
            self._file.flush()
        except OSError as error:
            raise SuishaError(
                "The lines cannot be copied to a temporary file, so nothing was sent: "
                f"{error.strerror}. Set TMPDIR to a folder with room for them."
            ) from None
        self._count += 1

    def send(
        self,
        send_many: Callable[[Iterable[T]], object],
        on_progress: Callable[[int], object] = lambda _: None,
    ) -> int:
        """Send every line, and return how many were sent.

        They go in slices, since `send_many` keeps a receipt in memory for each item.
        """

        def taken() -> Iterator[T]:
            for count, item in enumerate(self, 1):
                on_progress(count)
                yield item

        items = taken()
        for done in range(0, self._count, _SLICE):
            try:
                send_many(itertools.islice(items, _SLICE))
            except EnqueueError as error:
                raise self._stopped(error, done) from error.__cause__
        return self._count

    def _stopped(self, error: EnqueueError, done: int) -> EnqueueError:
        """Turn one slice's error into an error whose positions count from the first line."""
        sent = [*range(done), *(done + position for position in error.sent)]
        unbroken = sum(position == place for place, position in enumerate(sent))
        number, _ = next(itertools.islice(self._numbered(), unbroken, None))
        return EnqueueError(
            f"Stopped with {len(sent):,} sent and {len(error.uncertain):,} uncertain. "
            f"{self._unit} {number} is the first that is not known to be sent. {error.__cause__}",
            maybe_sent=error.maybe_sent,
            sent=sent,
            uncertain=[done + position for position in error.uncertain],
        )

    def _numbered(self) -> Iterator[tuple[int, str]]:
        place = 0
        for _ in range(self._count):
            self._file.seek(place)
            number, size = _NUMBER_AND_SIZE.unpack(self._file.read(_NUMBER_AND_SIZE.size))
            place += _NUMBER_AND_SIZE.size + size
            yield number, self._file.read(size).decode()


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # On a full disk, closing fails as the last write did.
        file.close()
