"""A seeded campaign of faults, judged from the outside. docs/reliability.md describes it."""
