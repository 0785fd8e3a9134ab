"""What every target is."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hypothesis.strategies import SearchStrategy


class Target(NamedTuple):
    inputs: SearchStrategy[Any]
    feed: Callable[[Any], bool]
    """Returns whether the input gave a value, and not a clear error. Anything else, it raises."""
