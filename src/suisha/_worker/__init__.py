"""From the broker to a handler and back. docs/architecture.md follows one message through."""
