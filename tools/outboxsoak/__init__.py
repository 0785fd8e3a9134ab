"""A seeded campaign of faults against the outbox. docs/reliability.md describes it."""
