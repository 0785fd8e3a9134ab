"""Every feature at once, under every fault. docs/reliability.md describes it."""
