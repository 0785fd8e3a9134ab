"""Leases a batch of rows, sends it, and settles each row once SQS has answered."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence

from .._core import io
from .._core.errors import BrokerError
from .._producer.producer import Producer
from .._producer.sender import HELD_BACK, Result
from .._producer.submission import Submission
from .._telemetry.logs import one_line
from . import rows
from .table import Leased, Table, Waiting

log = logging.getLogger("suisha")

MOST_ROWS = 1000
_LONGEST_OUTAGE_WAIT = 10
_LONGEST_WAIT = 300
_SHORTEST_DEFERRAL = 5

Sent = Callable[[int, Submission], None]


class Batch:
    """Rows that one relay has leased together. The I/O thread only adds to `answers`."""

    def __init__(self, table: Table, ids: Collection[int]) -> None:
        """Takes the lease. It keeps only the rows that are next in their FIFO groups."""
        self._table = table
        self._owner = os.urandom(16).hex()
        self.answers: deque[tuple[Leased, Result]] = deque()
        self.freed: list[Waiting] = []
        """Rows that were left out, and whose turn has come since."""
        self.unsettled = self._in_turn(table.lease(ids, self._owner))
        self.size = sum([len(row.message) for row in self.unsettled.values()])

    @property
    def owners(self) -> dict[int, str]:
        return dict.fromkeys(self.unsettled, self._owner)

    def send(
        self, producer: Producer, now: float, on_sent: Sent, on_end: Callable[[], None]
    ) -> None:
        """The sender keeps a group's order, and sends nothing behind a message that has failed."""
        going: list[tuple[Leased, Submission]] = []
        stopped: set[str | None] = set()
        for row in self.unsettled.values():
            submission = rows.read(row.message, now)
            if row.fifo_group and row.fifo_group in stopped:
                self.answers.append((row, BrokerError("", code=HELD_BACK)))
            elif isinstance(submission, BrokerError):
                stopped.add(row.fifo_group)
                self.answers.append((row, submission))
            else:
                going.append((row, submission))
        left = len(going)

        def done(position: int, result: Result) -> None:
            nonlocal left
            row, submission = going[position]
            if submission.exists:
                on_sent(row.id, submission)
            self.answers.append((row, result))
            if not (left := left - 1):
                on_end()

        io.call(producer.post, [submission for _, submission in going], done, True)

    def settle(self) -> tuple[int, list[Waiting]]:
        """Deletes what SQS has confirmed, and lets go of what it has not. It is safe to repeat.

        Returns how many were sent, and the rows that are now next in their FIFO groups.
        """
        answers = [self.answers[n] for n in range(len(self.answers))]
        sent = [row for row, result in answers if isinstance(result, str)]
        if sent:
            self._table.delete(self._owning(sent))
        self._release([(row, r) for row, r in answers if isinstance(r, BrokerError)])
        ids = {row.id for row in sent}
        busy = {row.fifo_group for row in self.unsettled.values() if row.id not in ids}
        groups = {row.fifo_group for row in sent if row.fifo_group and row.fifo_group not in busy}
        following = self._table.bring_forward(groups, MOST_ROWS) if groups else []
        for _ in answers:
            del self.unsettled[self.answers.popleft()[0].id]
        return len(sent), following

    def _in_turn(self, leased: Sequence[Leased]) -> dict[int, Leased]:
        """A row may go only if the one before it in its group is gone, or goes with it."""
        ordered = [row.id for row in leased if row.fifo_group]
        before = self._table.predecessors(ordered) if ordered else {}
        kept: dict[int, Leased] = {}
        for row in leased:
            if (earlier := before.get(row.id)) is None or earlier in kept:
                kept[row.id] = row
        if behind := [row for row in leased if row.id not in kept]:
            self._defer(behind)
            # The row before one may have gone meanwhile, without its sender's having seen this one.
            now = self._table.predecessors([row.id for row in behind])
            freed = {row.fifo_group for row in behind if row.fifo_group and not now.get(row.id)}
            if freed:
                self.freed = self._table.bring_forward(freed, MOST_ROWS)
        return kept

    def _release(self, failed: Sequence[tuple[Leased, BrokerError]]) -> None:
        alike = defaultdict[tuple[str, bool, int], list[Leased]](list)
        for row, error in failed:
            if error.code != HELD_BACK:
                longest = _LONGEST_OUTAGE_WAIT if error.transient else _LONGEST_WAIT
                wait = min(2 ** min(row.attempts, 10), longest)
                alike[str(error), not error.transient, wait].append(row)
        for (text, is_refusal, wait), some in alike.items():
            self._table.fail(self._owning(some), wait, text, is_refusal)
            log.log(
                logging.ERROR if is_refusal else logging.WARNING,
                "%s of the outbox could not be sent, and will be tried again in %d s. %s",
                f"{len(some):,} rows" if some[1:] else f"Row {some[0].id}",
                *(wait, one_line(text)),
            )
        if behind := [row for row, error in failed if error.code == HELD_BACK]:
            self._defer(behind)

    def _defer(self, behind: Sequence[Leased]) -> None:
        """The longer that they have waited, the less often they are looked at."""
        age = min([row.age for row in behind])
        wait = min(max(age, _SHORTEST_DEFERRAL), _LONGEST_WAIT)
        self._table.defer(self._owning(behind), wait)

    def _owning(self, some: Sequence[Leased]) -> dict[int, str]:
        return {row.id: self._owner for row in some}
