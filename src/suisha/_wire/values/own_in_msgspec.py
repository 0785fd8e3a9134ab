"""Decodes a type that mentions an app's own types, where pydantic has no part in it.

msgspec asks no hook about a class that it can build itself, such as a dataclass. So the JSON is
read as plain data, our types are built where the annotation has them, and msgspec does the rest.
"""

import types
import typing
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import inspect as nodes

from ..._core.errors import ConfigError
from .own_types import OwnTypes

_Record = nodes.StructType | nodes.DataclassType | nodes.TypedDictType | nodes.NamedTupleType
_Hook = Callable[[type, Any], Any]


def decoder(
    annotation: Any, own: OwnTypes, dec_hook: _Hook, check_class: Callable[[type], object]
) -> Callable[[Any], Any]:
    """`check_class` is to raise for a class that is not ours, unless `dec_hook` can build it."""
    annotation = _masked(annotation, own)
    root, walk = nodes.type_info(annotation), _Walk(own)
    walk.check(root, check_class, set())

    def decode(json: Any) -> Any:
        data = walk.built(root, msgspec.json.decode(json), "$")
        return msgspec.convert(data, annotation, str_keys=True, dec_hook=dec_hook)

    return decode


class _Mask(type):
    """Stands for one of our classes, so that msgspec judges neither its fields nor a subclass."""

    hidden: type

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls.hidden)


def _masked(annotation: Any, own: OwnTypes) -> Any:
    """It cannot reach the fields of a record, where our classes stay as they are."""
    origin: Any = typing.get_origin(annotation)
    if (kind := origin or annotation) in own:
        return _Mask(kind.__name__, (), {"hidden": kind, "__module__": kind.__module__})
    before = typing.get_args(annotation)
    if (after := tuple(_masked(each, own) for each in before)) == before:
        return annotation
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[after]


class _Walk:
    def __init__(self, own: OwnTypes) -> None:
        self._own = own

    def check(self, node: Any, check_class: Callable[[type], object], seen: set[int]) -> None:
        if id(node) in seen or self._kind_of(node):
            return
        seen.add(id(node))
        if isinstance(node, nodes.CustomType):
            check_class(node.cls)
        if isinstance(node, nodes.UnionType) and len(choices := _choices(node)) > 1:
            for ours in filter(self._kind_of, choices):
                raise ConfigError(
                    f"{ours.cls.__name__} has a codec, so nothing would tell it from the union's "
                    "other types. Only None may stand beside it."
                )
        for inner in _inside(node):
            self.check(inner, check_class, seen)

    def built(self, node: Any, data: Any, path: str) -> Any:
        """Data of the wrong shape is left as it is, for msgspec to explain."""
        if isinstance(node, nodes.Metadata):
            return self.built(node.type, data, path)
        if kind := self._kind_of(node):
            try:
                value = self._own.from_json(kind, data)
            except ValueError as error:
                raise ValueError(f"{error}{f' - at `{path}`' * (path != '$')}") from error
            return value.value if isinstance(node, nodes.EnumType) else value
        if isinstance(node, nodes.UnionType):
            fitting = (n for n in _choices(node) if self._kind_of(n) or _has_shape(n, data))
            return data if data is None else self.built(next(fitting, None), data, path)
        if not _has_shape(node, data):
            return data
        if isinstance(node, nodes.DictType):
            return {
                self.built(node.key_type, key, path): self.built(
                    node.value_type, item, f"{path}[...]"
                )
                for key, item in data.items()
            }
        if isinstance(data, dict):
            kinds = {field.encode_name: field.type for field in node.fields}
            return {k: self.built(kinds.get(k), item, f"{path}.{k}") for k, item in data.items()}
        places = _places(node, len(data))
        return [self.built(places.get(n), item, f"{path}[{n}]") for n, item in enumerate(data)]

    def _kind_of(self, node: Any) -> type | None:
        """Returns the class of ours that the node is, if it is one."""
        kind = getattr(node, "cls", None)
        kind = kind.hidden if isinstance(kind, _Mask) else typing.get_origin(kind) or kind
        return kind if kind in self._own else None


def _choices(union: nodes.UnionType) -> list[Any]:
    bare = (each.type if isinstance(each, nodes.Metadata) else each for each in union.types)
    return [each for each in bare if not isinstance(each, nodes.NoneType)]


def _inside(node: Any) -> list[Any]:
    if isinstance(node, _Record):
        return [field.type for field in node.fields]
    single = [getattr(node, name, None) for name in ("type", "item_type", "key_type", "value_type")]
    return [*getattr(node, "types", ()), *getattr(node, "item_types", ()), *filter(None, single)]


def _has_shape(node: Any, data: Any) -> bool:
    """Whether the node is a container or a record, and msgspec would read the data as that."""
    tag = getattr(node, "tag", None)
    is_array = isinstance(node, nodes.CollectionType | nodes.TupleType | nodes.NamedTupleType)
    if is_array or getattr(node, "array_like", False):
        return isinstance(data, list) and (tag is None or data[:1] == [tag])
    if isinstance(node, nodes.DictType | _Record) and isinstance(data, dict):
        return tag is None or data.get(getattr(node, "tag_field", None), tag) == tag
    return False


def _places(node: Any, count: int) -> dict[int, Any]:
    """Returns the type of each item of an array. A struct's tag comes before its fields."""
    if isinstance(node, nodes.CollectionType):
        return dict.fromkeys(range(count), node.item_type)
    return dict(enumerate(_inside(node), start=getattr(node, "tag", None) is not None))
