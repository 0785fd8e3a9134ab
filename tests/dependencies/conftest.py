"""FastAPI imports OpenTelemetry, which would turn Suisha's tracing on in every test."""

import fastapi.security  # noqa: F401

from tests.conftest import turn_tracing_off

turn_tracing_off()
