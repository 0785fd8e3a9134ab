"""Prints pip constraints that hold each dependency at the lowest version in pyproject.toml.

All else keeps its pin from requirements-dev.txt, so that `make test-lowest` is repeatable.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parents[1]
_FOLLOWERS = {
    "alembic",
    "amqp",
    "multidict",
    "opentelemetry-semantic-conventions",
    "psycopg-binary",
    "pydantic-core",
    "python-dateutil",
    "s3transfer",
    "urllib3",
}
"""Each works with only a few versions of a dependency, so pip must choose it to match."""


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def declared() -> list[str]:
    config = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    project = config["project"]
    groups = [*project["optional-dependencies"].values(), *config["dependency-groups"].values()]
    return [*project["dependencies"], *(each for group in groups for each in group)]


def constraints() -> Iterator[str]:
    lowest = {
        name_of(requirement): bound[1]
        for requirement in declared()
        if (bound := re.search(r">=\s*([\d.]+)", requirement.partition(";")[0]))
    }
    # The tests use these, and each is released in step with a dependency.
    lowest |= {"boto3": lowest["botocore"], "opentelemetry-sdk": lowest["opentelemetry-api"]}
    lowest |= {"kombu": "5.3.1", "billiard": "4.1.0"}  # Those of the oldest Celery's time.
    yield from (f"{name}=={version}" for name, version in lowest.items())
    for pin in (ROOT / "requirements-dev.txt").read_text("utf-8").splitlines():
        if not pin.startswith("#") and name_of(pin) not in {*lowest, *_FOLLOWERS}:
            yield pin


if __name__ == "__main__":
    print(*constraints(), sep="\n")
