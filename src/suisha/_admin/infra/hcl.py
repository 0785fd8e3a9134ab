"""Writes Terraform's language, laid out as `terraform fmt` would have it."""

import json
from collections.abc import Mapping

from msgspec import Struct


class Code(Struct, frozen=True):
    """An expression, which is written as it is."""

    text: str


def block(head: str, /, *nested: str, **arguments: object) -> str:
    """An argument that is None is left out. Each of `nested` is a block."""
    given = {name: value for name, value in arguments.items() if value is not None}
    width = max(map(len, given), default=0)
    lines = "\n".join(f"{name:<{width}} = {expression(value)}" for name, value in given.items())
    body = "\n\n".join(filter(None, [lines, *nested]))
    indented = "".join(f"  {line}\n" if line else "\n" for line in body.splitlines())
    return f"{head} {{\n{indented}}}" if body else f"{head} {{}}"


def expression(value: object) -> str:
    if isinstance(value, Code):
        return value.text
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {expression(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("${", "$${").replace("%{", "%%{")
