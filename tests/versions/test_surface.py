"""A program that was written against a release keeps working.

What a release offered is read from its installed code, so there is no file to edit.
"""

import enum
import json
import os
import subprocess
import sys
from inspect import Parameter, Signature
from typing import Annotated

import pytest
import typer
from typer import Argument, Option

import surface
from tests.versions.breakage import breakage

pytestmark = pytest.mark.slow


HARMLESS = {
    # It still listens on every IPv4 address, and now on every IPv6 address too.
    "$ suisha worker: --health-host had the default '0.0.0.0', and has ''",
    # A Suisha app still gets these values. None lets a Celery app's own settings apply.
    "$ suisha worker: --concurrency had the default '10', and has 'None'",
    "$ suisha drain: --concurrency had the default '10', and has 'None'",
    "$ suisha worker: --grace had the default '25', and has 'None'",
}


@pytest.fixture(scope="module")
def released(release):
    env = os.environ | {"PYTHONPATH": str(release)}
    answer = json.loads(subprocess.check_output([sys.executable, surface.__file__], env=env))
    assert answer["code"] == str(release / "suisha/__init__.py")
    return answer["surface"]


def test_all_that_was_released_takes_the_same_calls(released):
    assert set(breakage(released, surface.surface())) - HARMLESS == set()


@pytest.mark.parametrize(
    "name", ["suisha.Job.enqueue", "$ suisha dead redrive", "GET /api/counts", "SUISHA_STORE"]
)
def test_a_name_command_route_or_variable_that_is_taken_away_is_reported(released, name):
    without = {key: facts for key, facts in surface.surface().items() if key != name}
    assert f"{name} is gone" in breakage(released, without)


def changes(old, new):
    return "; ".join(breakage(dict(surface.describe("f", old)), dict(surface.describe("f", new))))


async def coroutine_function(a, /, b, c=1, *, d=2, **more): ...


@pytest.mark.parametrize(
    ("new", "fault"),
    [
        (lambda renamed, b=0, c=1, d=2, e=3, *rest, f=4, **others: 0, None),
        (lambda a, /, b, *, c=1, d=2, **more: 0, "c cannot be passed as before"),
        (lambda a, b, /, c=1, *, d=2, **more: 0, "b cannot be passed as before"),
        (lambda a, /, c=1, b=0, *, d=2, **more: 0, "b cannot be passed as before"),
        (lambda a, /, b, c=1, *, renamed=2, **more: 0, "d cannot be passed as before"),
        (lambda a, /, b, c=1, *, d=2: 0, "more cannot be passed as before"),
        (lambda a, /, b, c=1, *, d=3, **more: 0, "the default of d was 2, and is 3"),
        (lambda a, /, b, c, *, d=2, **more: 0, "the default of c was 1"),
        (lambda a, /, b, c=1, *, d=2, e, **more: 0, "e is required"),
        (coroutine_function, "an async function"),
        (property(), "an attribute"),
    ],
)
def test_a_signature_may_only_grow(new, fault):
    found = changes(lambda a, /, b, c=1, *, d=2, **more: 0, new)
    assert fault in found if fault else not found


def test_an_error_may_only_gain_bases():
    old = type("Error", (LookupError,), {})
    assert not changes(old, type("Error", (KeyError, ValueError), {}))
    assert "no longer caught as LookupError" in changes(old, type("Error", (ValueError,), {}))


def style(choices):
    return Annotated[enum.StrEnum("Style", choices), Option()], "text"


def limit(kind=int, spellings=("--limit", "-n"), default=5, **options):
    return Annotated[kind, Option(*spellings, **{"min": 1, "envvar": "LIMIT"} | options)], default


def command(**changed):
    """Each parameter is an annotation and a default, or None to leave it out."""
    parameters = {
        "queue": (Annotated[str, Argument()], "default"),
        "limit": limit(),
        "ids": (Annotated[list[str] | None, Option("--id")], None),
        "style": style("text json"),
    } | changed
    kept = {name: parameter for name, parameter in parameters.items() if parameter}

    def run(**_): ...

    run.__annotations__ = {name: kind for name, (kind, _) in kept.items()}
    run.__signature__ = Signature(
        [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
            for name, (kind, default) in kept.items()
        ]
    )
    cli = typer.Typer(add_completion=False)
    cli.command()(run)
    return {"run": surface.describe_command(typer.main.get_command(cli))}


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        ({"limit": limit(min=0), "style": style("text json csv"), "quiet": (bool, False)}, None),
        ({"queue": None}, "argument 1 is gone"),
        ({"queue": (Annotated[str, Argument()], Parameter.empty)}, "argument 1 is required"),
        ({"who": (Annotated[str, Option()], Parameter.empty)}, "--who is required"),
        ({"limit": limit(spellings=["--limit"])}, "-n is gone"),
        ({"limit": limit(default=6)}, "--limit had the default '5', and has '6'"),
        ({"limit": limit(bool, min=None)}, "--limit took int"),
        ({"limit": limit(min=2)}, "--limit takes fewer values"),
        ({"limit": limit(max=9)}, "--limit takes fewer values"),
        ({"limit": limit(envvar=None)}, "--limit no longer reads LIMIT"),
        ({"ids": (Annotated[str | None, Option("--id")], None)}, "--id takes only one value"),
        ({"style": style("text")}, "--style takes fewer values"),
    ],
)
def test_a_command_may_only_grow(changed, fault):
    found = "; ".join(breakage(command(), command(**changed)))
    assert fault in found if fault else not found
