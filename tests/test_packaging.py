"""What a user installs: built from the files that git has, and run outside the checkout."""

import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support import ROOT, code_blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
NEWEST = ROOT / ".venv-newest/bin/python"
PINNED = "--constraint", ROOT / "requirements-dev.txt"


@pytest.fixture
def run(pytestconfig, tmp_path):
    """pip needs the machine's own proxy variables, if it has any."""
    proxies = {k: v for k, v in pytestconfig.outside.items() if k.lower().endswith("_proxy")}

    def run(*command, status=0, cwd=tmp_path):
        variables = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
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


@pytest.fixture
def build(run, repository, tmp_path):
    def build(kind):
        folder = tmp_path / kind
        run(sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", folder, cwd=repository)
        [built] = folder.iterdir()
        return built

    return build


@pytest.fixture
def install(run, tmp_path):
    """Returns the interpreter of a new environment that has only the requirement."""

    def install(requirement, base=sys.executable):
        python = tmp_path / "clean/bin/python"
        is_ours = base == sys.executable  # Our pip saves time, but may be too old for another.
        run(base, "-m", "venv", *["--without-pip"] * is_ours, tmp_path / "clean")
        pip = (
            (sys.executable, "-m", "pip", "--python", python) if is_ours else (python, "-m", "pip")
        )
        run(*pip, "install", "--no-compile", *PINNED, requirement)
        return python

    return install


@pytest.mark.parametrize("base", [sys.executable, NEWEST], ids=["this-python", "newest-python"])
@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_readmes_job_runs(run, repository, build, install, tmp_path, source, base):
    url = f"suisha @ git+file://localhost{repository}"
    python = install(url if source == "git" else build(source), base)
    shutil.rmtree(repository)
    (tmp_path / "jobs.py").write_text(code_blocks("README.md", "python")[0])
    run(python, "jobs.py")
    assert "Welcome, user 7 (ja)" in run(python.with_name("suisha"), "drain", "jobs:app")


def test_a_wheel_with_no_extras(run, repository, build, install):
    with zipfile.ZipFile(wheel := build("wheel")) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info" not in name}
    assert shipped == set(run("git", "ls-files", cwd=repository / "src").split())

    python = install(wheel)
    suisha = python.with_name("suisha")
    demo = run(suisha, "demo", "--seconds", "3")
    assert re.search(r"Summary: [1-9]\d* succeeded", demo)
    assert 'pip install "suisha[web]"' in demo
    run(python, "-c", "import suisha.aws, suisha.testing; from suisha import *")
    programs = [
        ("web", "suisha.web"),
        ("django", "suisha.django"),
        ("celery", "suisha.celery.install(suisha.App(), None)"),
        ("sqlalchemy", "suisha.sqlalchemy.install(suisha.App(), None)"),
        ("redis", "suisha.App(store='redis://127.0.0.1:9').admin.counts()"),
        ("postgres", "suisha.App(store='postgresql://127.0.0.1:9/a').admin.counts()"),
        ("encrypt", f"suisha.App(encrypt=['{'A' * 43}=']).admin.counts()"),
    ]
    uses = [
        ("web", suisha, "web"),
        ("encrypt", suisha, "keygen"),
        ("alerts", suisha, "dead", "watch", "default", "--notify", "json://127.0.0.1:9"),
        *((extra, python, "-c", f"import suisha; {code}") for extra, code in programs),
    ]
    for extra, *command in uses:
        assert f'Run: pip install "suisha[{extra}]"' in run(*command, status=1)


JOB = """
import suisha
app = suisha.App()
add = app.job(name="add")(lambda a, b: a + b)
"""
RUN = """
handle = add.enqueue(1, 2)
app.drain()
assert handle.result(timeout=30) == 3
"""
USES = {
    "alerts": """
import http.server, subprocess, sys, threading
heard = []
class Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        heard.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200), self.end_headers()
server = http.server.HTTPServer(("127.0.0.1", 0), Webhook)
threading.Thread(target=server.serve_forever, daemon=True).start()
app.queue("default").send("no job")
app.drain()
watch = f"-m suisha dead watch default --once --notify json://127.0.0.1:{server.server_port}"
subprocess.run([sys.executable, *watch.split()])
assert b"not a job" in heard[0]
""",
    "celery": """
import celery, os
tasks = celery.Celery(broker=os.environ["AWS_ENDPOINT_URL"].replace("http", "sqs"))
tasks.conf.update(worker_pool="threads", broker_transport_options={"wait_time_seconds": 1})
@tasks.task
def ping(): ...
ping.delay()
suisha.celery.install(both := suisha.App(), tasks)
assert both.drain().success == 1
""",
    "django": """
import os, shutil, subprocess, sys
shutil.copytree(os.environ["EXAMPLES"] + "/django_shop", "site")
order = "shell", "-c", "from shop import jobs; jobs.place_order('a@b.c')"
for command in [("migrate", "--run-syncdb"), order, ("suisha", "drain")]:
    done = subprocess.run([sys.executable, "manage.py", *command], cwd="site", capture_output=True)
assert b"succeeded" in done.stderr, done
""",
    "encrypt": RUN,
    "otel": f"import opentelemetry.trace{RUN}",
    "postgres": RUN,
    "redis": RUN,
    "sqlalchemy": """
import sqlalchemy
engine = sqlalchemy.create_engine("sqlite:///shop.sqlite3")
suisha.sqlalchemy.install(app, engine).create(engine)
with engine.begin() as connection:
    add.using(transaction=connection).enqueue(1, 2)
app.flush()
assert app.drain().success == 1
""",
    "web": """
import subprocess, sys
demo = [sys.executable, "-m", "suisha", "demo", "--seconds", "3"]
assert b"http://127.0.0.1:" in subprocess.check_output(demo, stderr=subprocess.STDOUT)
""",
}
"""The extra `prometheus` installs nothing."""


@pytest.mark.parametrize("extra", USES)
def test_each_extra_works_alone(request, monkeypatch, run, build, install, extra):
    python = install(f"{build('wheel')}[{extra}]")
    if server := {"celery": "lab", "postgres": "postgres", "redis": "redis"}.get(extra):
        request.getfixturevalue(server)
    if extra == "encrypt":
        monkeypatch.setenv("SUISHA_ENCRYPT", run(python.with_name("suisha"), "keygen").split()[0])
    monkeypatch.setenv("EXAMPLES", str(ROOT / "examples"))
    run(python, "-c", JOB + USES[extra])


def test_the_base_install_has_no_extras_dependency():
    requirements = importlib.metadata.requires("suisha")
    base = {re.match(r"\w+", each)[0] for each in requirements if "extra ==" not in each}
    assert base == {
        *("botocore", "httptools", "msgspec", "uvloop"),  # The engine.
        *("cronsim", "tzdata"),  # Schedules.
        *("rich", "typer", "watchfiles"),  # The command line.
    }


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
