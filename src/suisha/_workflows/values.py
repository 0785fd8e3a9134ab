"""The types of what a workflow saves: its steps' results, and signals. And what steps depend on."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar, overload

from .._core.errors import ArgumentError, ConfigError
from .._wire.values import codec, depends, fidelity
from .._wire.values.codec import BAD_VALUE, Codec, Own
from .._wire.values.providers import Dependencies, Overrides
from .._wire.values.restoring import restored
from .._wire.values.results import Results
from .._worker.execution.reports import MAX_SAVED
from .._worker.inflight import Saved
from .history import Fault, is_name
from .state import MAX_NAME

T = TypeVar("T")

_MOST_REMEMBERED = 1024
_results: dict[object, Results] = {}
_independent: dict[int, object] = {}
"""The code of functions that have no dependencies, by its id."""


class Signal(Generic[T]):
    """Something that a workflow can wait for: a name, and the type of the value that comes with it.

    For example: `reviewed = Signal("reviewed", Review)`. With no type, it carries None.
    """

    _declared: ClassVar["weakref.WeakSet[Signal[Any]]"] = weakref.WeakSet()

    @overload
    def __init__(self: "Signal[None]", name: str, /) -> None: ...

    @overload
    def __init__(self, name: str, of: type[T], /) -> None: ...

    @overload
    def __init__(self: "Signal[Any]", name: str, of: object, /) -> None: ...

    def __init__(self, name: str, of: object = None, /) -> None:
        if not is_name(name):
            raise ConfigError(f"A signal's name is 1 to {MAX_NAME} printable characters: {name!r}.")
        self.name = name
        self._of = type(None) if of is None else of
        self._codecs: dict[Own, Codec] = {}
        # A signal belongs to no app, and one that uses it may have a codec for the class.
        with contextlib.suppress(codec.UnknownClass):
            self._codec(None)
        self._declared.add(self)

    def __repr__(self) -> str:
        return f"<Signal {self.name}>"

    def _codec(self, own: Own) -> Codec:
        if own not in self._codecs:
            try:
                self._codecs[own] = codec.for_type(self._of, own, round_trip=True)
            except (ConfigError, NameError) as error:
                kind = codec.UnknownClass if isinstance(error, codec.UnknownClass) else ConfigError
                raise kind(f'Signal "{self.name}" cannot carry {self._of!r}. {error}') from None
        return self._codecs[own]

    def _write(self, value: object, workflow: str, own: Own) -> Saved:
        """The value is also read back, so that one which a worker would misread fails here."""
        its = self._codec(own)
        try:
            json = its.encode(value).decode()
            return checked_size(
                Saved(json, fidelity.notes_on(value, its.decode(json), "it")), self.name
            )
        except ArgumentError:
            raise
        except BAD_VALUE as error:
            raise self._misfit(error, workflow) from None

    def _read(self, saved: Saved, own: Own) -> T:
        value: T = restored(self._codec(own).decode(saved.json), saved.notes)
        return value

    def _misfit(self, error: Exception, workflow: str) -> ArgumentError:
        return ArgumentError(
            f'Signal "{self.name}" was not sent to workflow {workflow}, since its value is of the '
            f"wrong type: {codec.explain(error)}."
        )


def checked_size(saved: Saved, name: str) -> Saved:
    if (size := len(saved.json.encode())) > MAX_SAVED:
        raise ArgumentError(
            f'Signal "{name}" is {size:,} bytes of JSON and the limit is {MAX_SAVED:,}, so it was '
            "not sent. Store the data elsewhere, and send its key."
        )
    return saved


def innermost(function: Callable[..., Any]) -> Any:
    """Returns the function that a partial, a decorator, a job or a method stands for."""
    while isinstance(function, functools.partial):
        function = function.func
    function = inspect.unwrap(function)
    return getattr(function, "__func__", function)


def is_async(function: Callable[..., Any]) -> bool:
    inner = innermost(function)
    return any(map(inspect.iscoroutinefunction, (function, inner, type(inner).__call__)))


def bound(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    overrides: Overrides,
) -> Callable[[], Any]:
    """Returns the call of a step's function. It raises `Fault` if a provider could not run."""
    inner = innermost(function)
    code = getattr(inner, "__code__", inner if isinstance(inner, type) else type(inner))
    if id(code) not in _independent and not depends.marked(inner):
        if len(_independent) >= _MOST_REMEMBERED:
            _independent.clear()
        _independent[id(code)] = code
    if id(code) in _independent or not (names := depends.marked(function)):
        return functools.partial(function, *args, **kwargs)
    dependencies = Dependencies("Its function", function, names, overrides, is_async(function))
    call = dependencies.bind(function, *args, **kwargs)
    try:
        dependencies.recipe(call.wanted)
    except ConfigError as error:
        raise Fault(str(error)) from None
    return call


def results_of(function: Callable[..., Any], own: Own) -> Results:
    """A step's function is often made anew on each run, so what is remembered is its code."""
    inner = innermost(function)
    if not inspect.isfunction(inner):
        return Results(inner, own)
    key = id(inner.__code__), repr(inner.__annotations__.get("return")), own
    if not (results := _results.get(key)):
        if len(_results) >= _MOST_REMEMBERED:
            _results.clear()
        results = _results[key] = Results(inner, own)
    return results
