"""Reads a consumer's one parameter, whose annotation says how bodies are decoded and passed."""

import contextlib
import inspect
import typing
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from ..._core.errors import ConfigError
from ..._core.message import Message
from ..._core.specs import BoundCall
from ..redaction import WHOLE_BODY
from . import annotations, bodies, codec
from .annotations import NotDefinedYet
from .codec import Own
from .providers import Overrides, dependencies_of


class Parameter:
    def __init__(
        self,
        consumer: str,
        function: Callable[..., Any],
        own: Own,
        overrides: Overrides,
        *,
        batched: bool,
    ) -> None:
        self._where = f'The parameter of consumer "{consumer}"'
        self._function = function
        self._batched = batched
        self._own = own
        self._dependencies = dependencies_of(f'Consumer "{consumer}"', function, overrides)
        self._partial = self._dependencies.bind if self._dependencies else partial
        declared = inspect.signature(function).parameters
        provided = self._dependencies.parameters if self._dependencies else ()
        signature = inspect.signature(function).replace(
            parameters=[each for each in declared.values() if each.name not in provided]
        )
        try:
            # A decorator may supply the others, as it would a database session.
            bind = signature.bind_partial if hasattr(function, "__wrapped__") else signature.bind
            [name] = bind(None).arguments
        except TypeError:
            raise ConfigError(
                f'Consumer "{consumer}" must take one argument, the message, but takes {signature}.'
            ) from None
        self._parameter = signature.parameters[name]
        self._is_first = name == next(iter(declared))
        self._aliases: list[set[str]] = []
        with contextlib.suppress(NotDefinedYet):
            self.check(loaded=False)

    def check(self, *, loaded: bool = True) -> None:
        if self._dependencies:
            self._dependencies.check(loaded=loaded)
        _ = self._form

    def aliases(self) -> list[set[str]]:
        _ = self._form
        return self._aliases

    def read(self, body: str) -> Sequence[Any]:
        return self._form[0](body)

    def bind(self, messages: list[Message[Any]]) -> Sequence[BoundCall]:
        given: list[Any] = messages if self._form[1] else [message.value for message in messages]
        if self._batched:
            given = [given]
        if self._is_first:
            return [self._partial(self._function, each) for each in given]
        return [self._partial(self._function, **{self._parameter.name: each}) for each in given]

    def keyed_by(self, option: str, function: Callable[..., Any]) -> Callable[[Any], Any]:
        """Adapts a key function, which takes what the consumer takes for one message, so that it
        takes a `Message`."""
        if option == "per" and self._batched:
            raise ConfigError(
                "A batch counts once against its limit, so the limit can have no per."
            )
        return codec.lowering(
            lambda message: function(message if self._form[1] else message.value), self._own
        )

    @cached_property
    def _form(self) -> tuple[bodies.Reader, bool]:
        """Returns the reader, and whether the consumer takes the whole `Message`."""
        with annotations.explained(self._where, self._function, self._parameter) as annotation:
            if self._parameter.annotation is self._parameter.empty:
                return bodies.reader(str), False
            if self._batched:
                annotation = _inside(annotation, (list, Sequence))
                if annotation is None:
                    raise ConfigError("A batch is a list: write list[T] or list[Message[T]].")
            inner = _inside(annotation, (Message,))
            value_type = annotation if inner is None else inner
            self._aliases = annotations.aliases(value_type, WHOLE_BODY, self._own or ())
            return bodies.reader(value_type, self._own), inner is not None


def _inside(annotation: Any, kinds: tuple[type, ...]) -> Any:
    """Returns T for `kind[T]`, `str` for the bare kind, and None for anything else."""
    if (typing.get_origin(annotation) or annotation) not in kinds:
        return None
    return next(iter(typing.get_args(annotation)), str)
