"""The worker of `suisha_jobs`, but it keeps no figures by name."""

from suisha_jobs import app

from suisha._stores.statistics.writer import Statistics

__all__ = ["app"]

Statistics.add_run = lambda *_: None
