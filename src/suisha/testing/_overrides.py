"""Replaces an app's providers for as long as a harness is in use."""

import contextlib
from collections.abc import Iterator, Mapping

from .._core.errors import ConfigError
from .._wire.values.depends import name_of
from .._wire.values.providers import Overrides, Provider


def checked_overrides(overrides: object) -> Overrides:
    if overrides is None:
        return {}
    if not isinstance(overrides, Mapping) or not all(map(callable, overrides)):
        raise ConfigError(
            f"overrides={overrides!r:.100} must be a dict whose keys are providers, as in "
            "{get_db: lambda: session}."
        )
    for old, new in overrides.items():
        if not callable(new):
            raise ConfigError(
                f"The override of {name_of(old)} is {new!r:.100}, which cannot be called. Give a "
                f"provider of it, as in {{{name_of(old)}: lambda: value}}."
            )
    return dict(overrides)


@contextlib.contextmanager
def overriding(current: dict[Provider, Provider], overrides: Overrides) -> Iterator[None]:
    """A harness inside another adds to the outer one's overrides."""
    before = dict(current)
    current.update(overrides)
    try:
        yield
    finally:
        current.clear()
        current.update(before)
