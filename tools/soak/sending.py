"""Notes what a producer was told of each message in a call."""

from collections.abc import Callable, Sequence

from suisha import EnqueueError

from . import notes


def send_and_note(send: Callable[[], object], facts: Sequence[tuple[int, str, float, str]]) -> None:
    sent, uncertain = range(len(facts)), ()
    try:
        send()
    except EnqueueError as error:
        sent, uncertain = error.sent, error.uncertain
    for position, fact in enumerate(facts):
        if position not in uncertain:
            notes.write("confirmed" if position in sent else "refused", *fact)
