"""A released name cannot be taken back. To add one, write its line into public_surface.txt."""

import dataclasses
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import typer

import suisha
from suisha._cli.commands import cli
from tests.support import ROOT

PROTOCOLS = ("__call__", "__enter__", "__aenter__", "__iter__", "__aiter__")


def signature(function):
    """Names, kinds and defaults. The typing test covers the annotations."""
    found = inspect.signature(function)
    bare = [parameter.replace(annotation=found.empty) for parameter in found.parameters.values()]
    return f"{inspect.Signature(bare)}{' async' * inspect.iscoroutinefunction(function)}"


def describe(path, thing):
    if inspect.isfunction(thing):
        yield f"{path}{signature(thing)}"
    elif not inspect.isclass(thing):
        yield path
    else:
        bases = [base.__name__ for base in thing.__bases__ if issubclass(base, Exception)]
        yield f"{path} < {', '.join(bases)}" if bases else path
        is_made = bases or thing.__name__ in ("App", "Limit") or dataclasses.is_dataclass(thing)
        for name, member in inspect.getmembers(thing):
            made_by_users = name == "__init__" and inspect.isfunction(member) and is_made
            foreign = [base for base in thing.__mro__ if not base.__module__.startswith("suisha")]
            inherited = name not in vars(thing) and any(hasattr(base, name) for base in foreign)
            public = not name.startswith("_") and not inherited
            if public or made_by_users or (name in PROTOCOLS and inspect.isfunction(member)):
                yield from describe(f"{path}.{name}", member)


def commands(path, command):
    for name, child in getattr(command, "commands", {}).items():
        yield " ".join(
            [path, name, *("/".join(p.opts) for p in child.params if not getattr(p, "hidden", 0))]
        )
        yield from commands(f"{path} {name}", child)


def surface():
    names = [m.name for m in pkgutil.iter_modules(suisha.__path__) if not m.name.startswith("_")]
    for module in [suisha, *(importlib.import_module(f"suisha.{name}") for name in names)]:
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    yield from commands("$ suisha", typer.main.get_command(cli))
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    yield from sorted(set(re.findall(r"SUISHA_[A-Z_]+", source)))


def test_the_public_surface_is_as_recorded():
    recorded = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
    assert list(surface()) == recorded
