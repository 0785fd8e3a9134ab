"""Celery's tests, which are downloaded when they are first needed and are never committed."""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "5.7.0"
_SHA256 = "6a5dfcf6662287204f009a02002b9e66c83d4105e47ebabdc7079108772fc6f0"
CACHE = Path(__file__).parents[2] / ".conformance"


def download() -> Path:
    """Returns a folder with the tests alone, so that they import the Celery that is installed."""
    folder = CACHE / f"celery-{VERSION}"
    if not folder.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            _unpack(_fetch(Path(scratch)), folder.name).rename(folder)
    return folder


def _fetch(scratch: Path) -> Path:
    requirement = scratch / "requirement.txt"
    requirement.write_text(f"celery=={VERSION} --hash=sha256:{_SHA256}\n")
    pip = sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"
    only_source = "--no-deps", "--no-binary", "celery"
    if subprocess.call([*pip, *only_source, "--dest", scratch, "--requirement", requirement]):
        raise SystemExit(f"pip could not download the source distribution of Celery {VERSION}.")
    return scratch / f"celery-{VERSION}.tar.gz"


def _unpack(path: Path, top: str) -> Path:
    with tarfile.open(path) as archive:
        wanted = f"{top}/t/", f"{top}/pyproject.toml"
        members = [member for member in archive if member.name.startswith(wanted)]
        archive.extractall(path.parent, members, filter="data")
    return path.parent / top
