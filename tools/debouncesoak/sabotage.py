"""Bugs that are put in on purpose, to show that the campaign catches them."""

from msgspec.structs import replace

from suisha._controls import coalesced

_decide = coalesced.decide


def free_the_key_at_the_end() -> None:
    """As with a plain `unique`, a call that comes during a run joins that run."""

    def decide(calls, *rest):
        after, outcome = _decide(calls, *rest)
        return replace(after, pending=calls.pending) if not outcome else after, outcome

    coalesced.decide = decide


def ignore_the_lease() -> None:
    def decide(calls, *rest):
        started = calls.started and replace(calls.started, lease=0)
        return _decide(replace(calls, started=started), *rest)

    coalesced.decide = decide


def apply(name: str) -> None:
    if name:
        globals()[name]()
