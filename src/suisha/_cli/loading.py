"""Finding the user's app."""

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import typer

from .._app.app import App
from .._core.checks import did_you_mean
from .._wire import lines as json_lines


class NoApp(typer.BadParameter):
    def __init__(self, message: str) -> None:
        super().__init__(message, param_hint="APP")


def load(target: str | None, broker: str | None, *, optional: bool = False) -> App:
    """Imports the app named by `module:name`. If it is `optional`, the environment can define
    one."""
    if not target and not optional:
        raise NoApp("Name the app as module:name, as in shop.jobs:app, or set SUISHA_APP.")
    app = _find(target.strip()) if target else App()
    app._wiring.given.broker_flag, app._wiring.given.target = broker, target
    return app


def _find(target: str) -> App:
    module_name, _, name = target.partition(":")
    module = _import(module_name, name or "app")
    apps = [key for key, value in vars(module).items() if isinstance(value, App)]
    apps = apps or [key for key, value in vars(module).items() if _is_celery(value)]
    if not name and len({id(getattr(module, key)) for key in apps}) == 1:
        name = apps[0]
    found = getattr(module, name, None)
    if isinstance(found, App):
        return found
    if _is_celery(found):
        return _around_celery(found)
    if not (name or apps) and hasattr(module, "__path__") and find_spec(f"{module_name}.celery"):
        return _find(f"{module_name}.celery")  # That is where `celery -A` looks next.
    if name and hasattr(module, name):
        kind = type(found)
        problem = f"{target} is a {kind.__module__}.{kind.__qualname__}, not a suisha.App"
        problem += " or a Celery app."
    else:
        problem = f'{module_name} has no "{name}".' if name else f"{target} names no single app."
    options = ", ".join(f"{module_name}:{app}" for app in apps)
    raise NoApp(f"{problem} " + (f"Try {options}." if apps else f"{module.__file__} has no App."))


def _is_celery(value: object) -> bool:
    """It goes by the type, since `isinstance` would wake a lazy object."""
    base = sys.modules.get("celery.app.base")
    return base is not None and issubclass(type(value), base.Celery)


def _around_celery(celery_app: object) -> App:
    from ..celery import install

    install(app := App(), celery_app)
    return app


def _import(name: str, attribute: str) -> ModuleType:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        dotted = ".".join(Path(name.removesuffix(".py")).parts)
        raise NoApp(
            f'"{name}" is not a module\'s name. Write it as in {dotted or "jobs"}:{attribute}.'
        )
    here = os.getcwd()
    if here not in sys.path:
        sys.path.insert(0, here)
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports failed.
        folder = Path(here, *str(error.name).split(".")[:-1])
        hint = did_you_mean(str(error.name).split(".")[-1], [p.stem for p in folder.glob("*")])
        parent, _, last = name.rpartition(".")
        found = getattr(sys.modules.get(parent), last, None)
        if isinstance(found, App) or _is_celery(found):
            hint = f" Write it with a colon: {parent}:{last}"
        raise NoApp(f'No module "{error.name}" can be imported from {here}.{hint}') from None


def lines(source: str, longest: int = json_lines.LONGEST) -> json_lines.Lines:
    """Reads the lines of a file as they are needed."""

    def numbered() -> Iterator[tuple[int, str]]:
        yield from json_lines.read(text_of(source), longest)

    return json_lines.Lines(numbered())


def text_of(source: str) -> json_lines.Text:
    """Starts to read a file. "-" means standard input."""

    def pieces() -> Iterator[str]:
        try:
            with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
                yield from json_lines.pieces_of(file)
        except OSError as error:
            raise typer.BadParameter(f"{source} cannot be read: {error.strerror}.") from None

    return json_lines.begun(pieces())
