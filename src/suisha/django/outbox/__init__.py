"""Add this to `INSTALLED_APPS`, and a job is sent if, and only if, its transaction commits."""

__all__: list[str] = []
