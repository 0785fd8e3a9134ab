"""Kills workers and callers, and checks that every debounced call is followed by a run."""
