"""Answers for someone on call: why something waits, what an action would do, and who was lost."""
