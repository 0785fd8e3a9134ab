"""What a user installs: built from the files that git has, and run outside the checkout."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
PINNED = "--constraint", ROOT / "requirements-dev.txt"


@pytest.fixture
def run(pytestconfig, tmp_path):
    """pip needs the machine's own proxy variables, if it has any."""
    proxies = {k: v for k, v in pytestconfig.outside.items() if k.lower().endswith("_proxy")}
    variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}

    def run(*command, status=0, cwd=tmp_path):
        env = variables | (proxies if "pip" in command else {})
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def repository(run, tmp_path):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path / "repository"
    shutil.copytree(ROOT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    author = "-c", "user.name=Suisha", "-c", "user.email=", "-c", "commit.gpgsign=false"
    for command in (["init"], ["add", "."], [*author, "commit", "-m", "All"]):
        run("git", *command, cwd=folder)
    return folder


def installed(run, folder, requirement):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        *PINNED,
        requirement,
    )
    return python


def test_a_wheel_with_no_extras(run, repository, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=repository)
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info" not in name}
    assert shipped == set(run("git", "ls-files", cwd=repository / "src").split())

    python = installed(run, tmp_path / "clean", wheel)
    suisha = python.with_name("suisha")
    demo = run(suisha, "demo", "--seconds", "3")
    assert re.search(r"Summary: [1-9]\d* succeeded", demo)
    assert 'pip install "suisha[web]"' in demo
    run(python, "-c", "import suisha.aws, suisha.testing; from suisha import *")
    uses = [
        ("web", suisha, "web"),
        ("web", python, "-c", "import suisha.web"),
        ("django", python, "-c", "import suisha.django"),
        ("alerts", suisha, "dead", "watch", "default", "--notify", "json://127.0.0.1:9"),
        (
            "redis",
            python,
            "-c",
            "import suisha as s; s.App(store='redis://127.0.0.1:9').admin.counts()",
        ),
    ]
    for extra, *command in uses:
        assert f'Run: pip install "suisha[{extra}]"' in run(*command, status=1)


def test_an_install_from_a_git_url(run, repository, tmp_path):
    python = installed(run, tmp_path / "clean", f"suisha[web] @ git+file://localhost{repository}")
    shutil.rmtree(repository)
    demo = run(python.with_name("suisha"), "demo", "--seconds", "3")
    assert re.search(r"Summary: [1-9]\d* succeeded", demo)
    assert "http://127.0.0.1:" in demo


def test_all_has_every_extra():
    metadata = importlib.metadata.metadata("suisha")
    needs = {extra: set() for extra in metadata.get_all("Provides-Extra")}
    for requirement in metadata.get_all("Requires-Dist"):
        if found := re.search(r"extra == .(\w+)", requirement):
            needs[found[1]].add(requirement.partition(";")[0])
    assert needs.keys() == {
        *("alerts", "all", "celery", "django", "encrypt", "otel"),
        *("postgres", "prometheus", "redis", "sqlalchemy", "web"),
    }
    assert needs.pop("all") == set().union(*needs.values())
