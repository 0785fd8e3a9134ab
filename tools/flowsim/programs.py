"""The workflows that the simulator runs: random plans, and one function that follows any plan."""

import hashlib
import random
import tempfile
from typing import Any

from suisha import App, Flow, Retry, Signal, StepFailed

Plan = list[list[Any]]

_folder = tempfile.TemporaryDirectory(prefix="suisha-simulator-")  # Nothing is written to it.
app = App(
    broker=f"local:{_folder.name}",
    store=f"local:{_folder.name}",
    retry=Retry(attempts=3, delay=2, jitter=0),
    queue_prefix="",
)


class Now:
    """What the simulator tells a function as it calls it."""

    attempt = 0
    nonce = 0
    is_mended = False


def digest(results: list[Any]) -> str:
    return hashlib.sha256(repr(results).encode()).hexdigest()[:8]


def work(failures: int, seen: str) -> str:
    """Each run returns something new, so a step that ran again after it was saved would show."""
    if Now.attempt <= failures:
        raise ValueError("not yet")
    return f"{seen}/{Now.nonce}"


def broken(seen: str) -> str:
    if not Now.is_mended:
        raise ValueError("broken")
    return work(0, seen)


@app.job
def square(number: int, failures: int, is_broken: bool) -> int:
    if Now.attempt <= failures or (is_broken and not Now.is_mended):
        raise ValueError("not yet")
    return number * number


@app.workflow
async def follow(flow: Flow, plan: Plan) -> list[Any]:
    results: list[Any] = []
    for number, (kind, *details) in enumerate(plan):
        results.append(await _take(flow, f"{kind}-{number}", kind, details, digest(results)))
    return results


async def _take(flow: Flow, name: str, kind: str, details: list[Any], seen: str) -> Any:
    match kind, details:
        case "step", [failures]:
            return await flow.astep(name, work, failures, seen)
        case "broken", []:
            return await flow.astep(name, broken, seen)
        case "undone", []:
            try:
                return await flow.astep(name, work, 99, seen)
            except StepFailed:
                return await flow.astep(f"undo-{name}", work, 0, seen)
        case "sleep", [seconds]:
            return await flow.asleep(name, seconds)
        case "wait", [timeout]:
            try:
                return await flow.await_(name, SIGNALS[name], timeout)
            except TimeoutError:
                return "timeout"
        case "map", [window, failures]:
            jobs = (square.prepare(n, count, False) for n, count in enumerate(failures))
            values = await flow.amap(name, jobs, window, errors="return")
            return [None if isinstance(each, StepFailed) else each for each in values]
        case "broken map", [window, count]:
            return await flow.amap(
                name, [square.prepare(n, 0, n % 2 == 0) for n in range(count)], window
            )
        case "nested", [plan]:
            return await flow.acall(name, follow.prepare(plan))
    raise AssertionError(kind)


_LONGEST = 5
SIGNALS = {f"wait-{n}": Signal(f"wait-{n}", str) for n in range(_LONGEST)}


def plan_from(chance: random.Random, *, is_nested: bool = False) -> Plan:
    def one() -> list[Any]:
        window = chance.choice([None, None, 1, 2])
        kinds = ["step"] * 4 + ["map"] * 4 + ["sleep", "undone", "broken", "broken map"]
        match kind := chance.choice(kinds if is_nested else [*kinds, *["wait"] * 4, "nested"]):
            case "step":
                return [kind, chance.choice([0, 0, 0, 1])]
            case "sleep":
                return [kind, chance.choice([0, 1, 100])]
            case "wait":
                return [kind, chance.choice([None, 0.2, 5, 50])]
            case "map":
                failures = [chance.choice([0] * 10 + [1, 99]) for _ in range(chance.randrange(5))]
                return [kind, window, failures]
            case "broken map":
                return [kind, window, chance.randint(1, 3)]
            case "nested":
                return [kind, plan_from(chance, is_nested=True)[:2]]
        return [kind]

    return [one() for _ in range(chance.randint(1, _LONGEST))]


def wrong_in(plan: Plan, results: list[Any]) -> str:
    """Returns what is wrong with a workflow's result, if anything is."""
    for number, ((kind, *details), result) in enumerate(zip(plan, results, strict=True)):
        match kind, details:
            case "sleep", _:
                is_right = result is None
            case "wait", [timeout]:
                is_right = result == f"for wait-{number}" or (timeout and result == "timeout")
            case "map", [_, failures]:
                is_right = result == [None if c == 99 else n * n for n, c in enumerate(failures)]
            case "broken map", [_, count]:
                is_right = result == [n * n for n in range(count)]
            case "nested", [inner]:
                is_right = not wrong_in(inner, result)
            case _:  # It must have seen the very results that the last run has.
                is_right = result.partition("/")[0] == digest(results[:number])
        if not is_right:
            return f"{kind}-{number} gave {result!r}"
    return ""
