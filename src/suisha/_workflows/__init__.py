"""Durable workflows. docs/architecture.md shows how the parts fit together."""
