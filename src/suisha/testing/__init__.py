"""Test code that uses Suisha, with no server and no waiting."""

from ._harness import Harness, harness

__all__ = ["Harness", "harness"]
