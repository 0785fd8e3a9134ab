"""A seeded simulator that drives the real workflow code through crashes and races."""
