"""Feeds damaged input to whatever Suisha parses. docs/reliability.md describes it."""
