"""The whole app, as today's release runs it."""

import os

from sqlalchemy import create_engine

import suisha.celery
import suisha.sqlalchemy

from . import workflows
from .jobs import app
from .tasks import celery

__all__ = ["app", "engine", "outbox", "workflows"]

engine = create_engine(os.environ["STORM_DATABASE"], pool_pre_ping=True)
suisha.celery.install(app, celery)
outbox = suisha.sqlalchemy.install(app, engine)
