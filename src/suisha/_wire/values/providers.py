"""Works out which providers a function needs, and in what order. `execution/providing.py` runs
them."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from ..._core.errors import ConfigError
from . import annotations, decorators, depends
from .annotations import NotDefinedYet
from .depends import name_of

Provider = Callable[..., Any]
Overrides = Mapping[Provider, Provider]

_OF_A_REQUEST = ("Param", "Body")
"""The bases of FastAPI's `Query`, `Header`, `Cookie`, `Path`, `Form` and `File`."""


class Step(Struct, frozen=True):
    """One call of a provider."""

    provider: Provider
    takes: dict[str, int]
    """For each of its own dependencies, the position of the step that gives the value."""
    is_async: bool
    yields: bool
    catches_snooze: bool


class Recipe(Struct, frozen=True):
    """The steps in the order in which they run, and which of them give the function its values."""

    steps: list[Step]
    takes: dict[str, int]


class Injecting(partial[Any]):
    """A call that still lacks the values of its `wanted` parameters."""

    dependencies: "Dependencies"
    wanted: tuple[str, ...]


class Dependencies:
    """Those of one function. `who` starts a sentence about it, as in 'Job "charge"'.

    `overrides` belongs to the app, and a harness fills it for as long as it is in use.
    """

    def __init__(
        self,
        who: str,
        function: Callable[..., Any],
        names: Sequence[str],
        overrides: Overrides,
        is_async: bool | None = None,
    ) -> None:
        self.who, self.function, self._overrides = who, function, overrides
        own = (function, type(function).__call__)
        self.is_async = any(map(inspect.iscoroutinefunction, own)) if is_async is None else is_async
        parameters = inspect.signature(function).parameters
        added = decorators.count_added(function)
        positions = [p.name for p in parameters.values() if p.kind < p.KEYWORD_ONLY][added:]
        self.parameters = {name: parameters[name] for name in names}
        self._positions = {name: positions.index(name) for name in names if name in positions}
        self._recipes: dict[tuple[str, ...], Recipe] = {}

    def check(self, *, loaded: bool) -> None:
        """Raises `ConfigError` unless every provider can run. Until the app is `loaded`, a name
        that is not defined yet raises `NotDefinedYet`."""
        names = tuple(self.parameters)
        self._recipes[names] = _Planner(self, {}, loaded).recipe(names)

    def bind(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Injecting:
        """Is like `partial`. A dependency that these arguments give is not provided."""
        call = Injecting(function, *args, **kwargs)
        call.dependencies, given = self, len(args)
        call.wanted = tuple(
            name
            for name in self.parameters
            if name not in kwargs and self._positions.get(name, given) >= given
        )
        return call

    def recipe(self, names: tuple[str, ...]) -> Recipe:
        if self._overrides:
            return _Planner(self, self._overrides, True).recipe(names)
        if names not in self._recipes:
            self._recipes[names] = _Planner(self, {}, True).recipe(names)
        return self._recipes[names]


def dependencies_of(
    who: str, function: Callable[..., Any], overrides: Overrides
) -> Dependencies | None:
    names = depends.marked(function)
    return Dependencies(who, function, names, overrides) if names else None


class _Planner:
    """Walks from a function through its providers. `path` has those that led to the one at hand."""

    def __init__(self, root: Dependencies, overrides: Overrides, loaded: bool) -> None:
        self._root, self._loaded = root, loaded
        self._overrides = list(overrides.items())  # A provider need not be hashable.
        self._steps: list[Step] = []

    def recipe(self, names: Sequence[str]) -> Recipe:
        wanted = [self._root.parameters[name] for name in names]
        return Recipe(self._steps, self._takes(self._root.function, wanted, []))

    def _takes(
        self, function: Provider, parameters: Sequence[inspect.Parameter], path: list[Provider]
    ) -> dict[str, int]:
        takes = {}
        for parameter in parameters:
            if marker := self._marker_of(function, parameter, path):
                provider = marker.dependency or self._class_of(function, parameter, path)
                takes[parameter.name] = self._add(provider, marker, path)
        return takes

    def _add(self, provider: Provider, marker: object, path: list[Provider]) -> int:
        """Returns the position of the provider's step, which comes after those that it needs."""
        provider = next((new for old, new in self._overrides if old == provider), provider)
        is_cycle, path = provider in path, [*path, provider]
        if is_cycle:
            raise self._refusal(path, "is a cycle, so none of them could run first. Break it.")
        if not callable(provider):
            raise self._refusal(path, "cannot be called. Pass the provider, without calling it.")
        if getattr(marker, "scope", None) == "lifespan":
            raise self._refusal(
                path,
                'has scope="lifespan", but a provider runs in each attempt. Open it in '
                "@app.lifespan, and give the handler a provider that returns current().state.",
            )
        known = [n for n, step in enumerate(self._steps) if step.provider == provider]
        if known and getattr(marker, "use_cache", True):
            return known[0]
        takes = self._takes(provider, _parameters_of(provider), path)
        layers = list(_layers(provider))
        yields_async = any(map(inspect.isasyncgenfunction, layers))
        is_async = yields_async or any(map(inspect.iscoroutinefunction, layers))
        if is_async and not self._root.is_async:
            raise self._refusal(
                path,
                "is async, and a sync function runs on a thread, where nothing could await it. "
                "Make the function async, with any decorators on it, or use a sync provider.",
            )
        yields = yields_async or any(map(inspect.isgeneratorfunction, layers))
        code = getattr(layers[-1], "__code__", None)
        catches = "Snooze" in getattr(code, "co_names", ())
        self._steps.append(Step(provider, takes, is_async, yields, catches))
        return len(self._steps) - 1

    def _marker_of(
        self, function: Provider, parameter: inspect.Parameter, path: list[Provider]
    ) -> Any:
        """Returns None for a provider's parameter that is left to its default or a decorator."""
        name = parameter.name
        is_needed = parameter.default is parameter.empty
        is_needed = is_needed and name not in decorators.names_mentioned(function)
        try:
            notes = depends.notes_of(function, parameter)
        except NameError as error:
            if is_needed or not self._loaded or "Depends(" in str(parameter.annotation):
                raise self._not_found(path, name, error) from None
            notes = [parameter.default]
        if marker := next(filter(depends.is_marker, notes), None):
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise self._refusal(
                    path, f'cannot take its dependency "{name}" by name. Make it a plain parameter.'
                )
            return marker
        if any(depends.is_fastapis(note, *_OF_A_REQUEST) for note in notes) or (
            is_needed and _is_of_starlette(function, parameter)
        ):
            raise self._refusal(
                path,
                f'takes "{name}" from an HTTP request, and a worker has none. Pass what it would '
                "read as an argument, and use a provider that needs no request.",
            )
        if is_needed:
            raise self._refusal(
                path,
                f'needs "{name}", which nothing supplies, since a worker has no request to read it '
                "from. Give that parameter a default, or a Depends of its own.",
            )
        return None

    def _class_of(
        self, function: Provider, parameter: inspect.Parameter, path: list[Provider]
    ) -> Provider:
        try:
            kind = annotations.bare(annotations.of_parameter(function, parameter))
        except NameError as error:
            raise self._not_found(path, parameter.name, error) from None
        if kind is Any or not isinstance(kind, type):
            raise self._refusal(
                path,
                f'has Depends() for "{parameter.name}", whose annotation is no class that could be '
                "called. Name the provider, as in Depends(get_db).",
            )
        return kind

    def _not_found(self, path: list[Provider], name: str, error: NameError) -> NotDefinedYet:
        rest = f'has a parameter "{name}" whose type cannot be found: {error}. {annotations.DEFINE}'
        return NotDefinedYet(*self._refusal(path, rest).args)

    def _refusal(self, path: list[Provider], rest: str) -> ConfigError:
        through = f" depends on {' -> '.join(map(name_of, path))}, which" if path else ""
        return ConfigError(f"{self._root.who}{through} {rest}")


def _parameters_of(provider: Provider) -> list[inspect.Parameter]:
    try:
        parameters = inspect.signature(provider).parameters.values()
    except ValueError:  # It is written in C.
        return []
    given = provider.keywords if isinstance(provider, partial) else ()
    starred = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [p for p in parameters if p.kind not in starred and p.name not in given]


def _layers(provider: Any) -> Iterator[Any]:
    """Yields each function that a call goes through, from the outermost decorator inwards."""
    while provider is not None:
        is_object = not (inspect.isroutine(provider) or isinstance(provider, type | partial))
        yield type(provider).__call__ if is_object else provider
        is_partial = isinstance(provider, partial)
        provider = provider.func if is_partial else getattr(provider, "__wrapped__", None)


def _is_of_starlette(function: Provider, parameter: inspect.Parameter) -> bool:
    kind = annotations.bare(annotations.of_parameter(function, parameter))
    return getattr(kind, "__module__", "").startswith(("starlette.", "fastapi."))
