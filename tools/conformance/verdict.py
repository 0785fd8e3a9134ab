"""How each test ended, and what makes a run fail."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

LIST = Path(__file__).with_name("celery_does_not_pass.txt")


def results_of(reports: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    """Each test has `passed`, `failed`, been `skipped` or expected to fail, or `not run`.

    It has passed only if its set-up, its call and its teardown all have.
    """
    seen: dict[str, set[tuple[str, str]]] = {}
    for name, phase, outcome in reports:
        seen.setdefault(name, set()).add((phase, outcome))
    return {name: _outcome(phases) for name, phases in seen.items()}


def _outcome(phases: set[tuple[str, str]]) -> str:
    for outcome in ("failed", "skipped"):
        if any(each == outcome for _, each in phases):
            return outcome
    return "passed" if {("call", "passed"), ("teardown", "passed")} <= phases else "not run"


def listed(pool: str) -> set[str]:
    lines = (line.removeprefix(f"{pool} ") for line in LIST.read_text().splitlines())
    return {line for line in lines if line.startswith("test_")}


def passed(results: Mapping[str, str]) -> set[str]:
    return {name for name, outcome in results.items() if outcome == "passed"}


def faults(runs: Mapping[str, Mapping[str, str]], excused: Collection[str]) -> list[str]:
    """`runs` has the results on `celery`, on `suisha` or on both, and `excused` is the list."""
    found = [f"No test ran on {worker}'s worker." for worker, run in runs.items() if not run]
    celery, suisha = runs.get("celery"), runs.get("suisha")
    for name, outcome in sorted((celery or {}).items()):
        if outcome == "passed" and name in excused:
            found.append(f"Passed on Celery's worker, so remove it from {LIST.name}: {name}")
        elif outcome != "passed" and name not in excused:
            found.append(f"On Celery's worker: {outcome}, but not in {LIST.name}: {name}")
    if suisha is not None:
        required = suisha.keys() - set(excused) if celery is None else passed(celery)
        for name in sorted(required - passed(suisha)):
            outcome = suisha.get(name, "not run")
            found.append(f"Passes on Celery's worker, but on Suisha's: {outcome}: {name}")
    return found
