"""What a call needs from the store before it starts: a claim on each `once` key, and a permit from
each of its limits."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

from ..._core.message import Message
from ..._core.outcomes import DONE, DUPLICATE
from ..._core.retry import Reject
from ..._core.specs import Guard, LimitSpec
from ..._stores.protocol import Need
from ..._stores.storage import key_of
from ..._wire.values import fidelity
from ..._wire.values.codec import BAD_VALUE
from ..call import Call, Input, Result
from ..execution import outcomes

Release = tuple[str, str, float]
"""A key, its owner, and for how long the store is to remember that the work is done."""


class Permits:
    """It is made on the handler's thread, since the key functions are the user's code."""

    def __init__(self, guard: Guard, call: Call, life: float) -> None:
        self.owner = os.urandom(12).hex()
        self.life = life
        self.needs: list[Need] = []
        """The `once` claims come first."""
        self.rate: Need | None = None
        self._once_for = guard.once_for
        self._call = call
        self._claimants: list[Message[Any]] = []
        if guard.once:
            self._add_claims(guard)
        self._claims = len(self.needs)
        if guard.limit:
            self._add_limit(guard.limit)

    def is_duplicate(self, done: Sequence[int]) -> bool:
        """`done`, here and below, has the positions of the claims whose work is finished."""
        return 0 < self._claims == len(done)

    def call_without(self, done: Sequence[int]) -> Call:
        """Returns the call, less a consumer's records that are duplicates of finished work."""
        call = self._call
        if not self._claimants:
            return call
        for position in done:
            self._claimants[position]._verdict = DUPLICATE
        fresh = [record for record in self._claimants if record._verdict is not DUPLICATE]
        return Call(call.handler, call.inputs, call.handler.bind(fresh))

    def held(self, done: Sequence[int]) -> list[Need]:
        """Those to renew and release. A start counts against the rate until it lapses by itself."""
        return [n for place, n in enumerate(self.needs) if place not in done and n is not self.rate]

    def releases(
        self, done: Sequence[int], result: Result, *, may_roll_back: bool
    ) -> list[Release]:
        claims = [n for n in range(self._claims) if n not in done]
        said = [self._claimants[n]._verdict if self._claimants else None for n in claims]
        if self._claimants:
            flags = result.completed or outcomes.completed(
                result, said, may_roll_back=may_roll_back
            )
        else:
            flags = [outcomes.ending_of(result) is DONE]
        complete = {self.needs[n] for n in itertools.compress(claims, flags)}
        return [(n.key, self.owner, self._once_for * (n in complete)) for n in self.held(done)]

    def _add_claims(self, guard: Guard) -> None:
        """Records with equal keys are handled once, as one `Message`, and so share their fate."""
        call, inputs, name = self._call, [], self._call.handler.first_name
        firsts: dict[str, Any] = {}
        for each in call.inputs:
            held, subjects = each.held, list[Any](each.records or call.functions)
            for record, subject in enumerate(subjects):
                if guard.key:
                    key = key_of("once", held.queue, name, _key("once", guard.key(subject)))
                else:
                    id = held.id if held.job else held.open().sns_id or held.id
                    key = key_of("once", held.queue, name, id, record)
                subjects[record] = firsts.setdefault(key, subject)
            inputs.append(Input(held, subjects))
        self.needs = [Need(key, 1, self.life, once=True) for key in firsts]
        if call.handler.consuming:
            self._call, self._claimants = Call(call.handler, inputs), list(firsts.values())

    def _add_limit(self, limit: LimitSpec) -> None:
        subject = (self._call.inputs[0].records or self._call.functions)[0]
        given = limit.per(subject) if limit.per else None
        key, most = _key("per", given) if limit.per else "", limit.concurrency
        if rate := limit.rate(given) if callable(limit.rate) else limit.rate:
            self.rate = Need(key_of("rate", limit.name, key), *rate)
            self.needs.append(self.rate)
        if most := most(given) if callable(most) else most:
            self.needs.append(Need(key_of("running", limit.name, key), most, self.life))


def _key(option: str, key: object) -> str:
    if key in (None, (), [], {}) or (isinstance(key, str | bytes) and not key.strip()):
        raise Reject(f"The {option} function gave {key!r}, which all such messages would share.")
    try:
        return fidelity.untyped_json(key)
    except BAD_VALUE as error:
        raise Reject(
            f"The {option} function must give a key that JSON can hold: {error}."
        ) from None
