import ast
import asyncio
import inspect

import pytest

from tests.support import code_blocks

IMPORTS = """
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from decimal import Decimal
from suisha import *
"""


class Page:
    """A page's Python blocks, to be run in their order, in one namespace."""

    def __init__(self, name, app):
        self.left = code_blocks(f"docs/{name}.md", "python")
        self.names = {"app": app, "__name__": name}
        self._name = name
        exec(IMPORTS, self.names)

    def __getitem__(self, name):
        return self.names[name]

    def run(self, **given):
        """The next block. `given` is what it takes for granted."""
        self.names |= given
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        rest = eval(compile(self.left.pop(0), self._name, "exec", flags), self.names)
        if inspect.iscoroutine(rest):
            asyncio.run(rest)


@pytest.fixture
def page(request, local):
    """The page that the test is named after. The test fails unless it runs all the blocks."""
    page = Page(request.node.name.removeprefix("test_"), local)
    yield page
    assert not page.left
