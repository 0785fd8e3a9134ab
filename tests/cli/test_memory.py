"""`--max-memory`, and it and `--max-jobs` for the children of `executor="process"`."""

from collections import Counter

import pytest
from typer.testing import CliRunner

from suisha import App
from suisha._cli import worker as command
from suisha._cli.commands import cli
from suisha._worker.execution import memory
from tests.support import depth, wait_for

JOBS = """
    kept = []

    @app.lifespan
    def lifespan():
        yield
        note("closed", os.getpid())

    @app.job(executor=os.environ["EXECUTOR"])
    def job(megabytes: int):
        kept.append(b"x" * megabytes * 2**20)
        note("ran", os.getpid(), os.getppid(), current().attempt)
"""


@pytest.fixture
def run(project, monkeypatch):
    """Starts a worker, and returns it with a function that runs a job and gives its two pids."""
    monkeypatch.setenv("SUISHA_BROKER", "local")
    project.write(JOBS)
    app = App()

    def job(megabytes=0):
        app.remote("job").enqueue(megabytes=megabytes)
        wait_for(lambda: depth(app) == 0)
        _, pid, parent, attempt = project.notes("ran")[-1]
        assert attempt == 1
        return pid, parent

    return lambda executor, *flags: (project.worker("-c", 1, *flags, EXECUTOR=executor), job)


@pytest.mark.slow
def test_a_worker_that_grows_past_the_limit_is_replaced_in_order(run, project):
    worker, job = run("default", "--max-memory", "250M")
    first, _ = job()
    assert job(300)[0] == first
    wait_for(lambda: ["closed", first] in project.notes(), explain=worker.output)
    assert job() == job() != (first, worker.pid)
    assert worker.output().count("past --max-memory 250M") == 1
    assert "Restarting" not in worker.output()


@pytest.mark.slow
def test_a_limit_that_is_too_low_is_pointed_out_and_jobs_still_run(run, project):
    worker, job = run("default", "--max-memory", "1M")
    wait_for(lambda: "Raise the limit" in worker.output(), explain=worker.output)
    assert "Making way" not in worker.output()
    first, _ = job()
    wait_for(lambda: ["closed", first] in project.notes())
    assert job()[0] != first


@pytest.mark.slow
def test_a_child_that_grows_past_the_limit_is_replaced_and_its_worker_is_not(run, project):
    _, job = run("process", "--max-memory", "250M")
    pids, parents = zip(job(), job(300), job(), job(), strict=True)
    assert pids[0] == pids[1] != pids[2] == pids[3]
    assert len(set(parents)) == 1
    assert [note[:2] for note in project.notes()][2:4] == [["closed", pids[0]], ["ran", pids[2]]]


@pytest.mark.slow
def test_a_job_counts_toward_the_child_that_runs_it(run):
    _, job = run("process", "--max-jobs", 2)
    pids, parents = zip(*(job() for _ in range(5)), strict=True)
    assert (list(Counter(pids).values()), len(set(parents))) == ([2, 2, 1], 1)


@pytest.mark.parametrize(
    ("size", "megabytes"), [("512M", 512), ("512mb", 512), ("512Mi", 512), ("1.5 GiB", 1536)]
)
def test_sizes(size, megabytes):
    assert command._bytes_in(size) == megabytes * 2**20


@pytest.mark.parametrize("size", ["512", "0M", "-1G", "", "lots", "1,5G", "infG", "9" * 400 + "G"])
def test_what_is_no_size_is_refused_with_an_example(size):
    result = CliRunner().invoke(cli, ["worker", "jobs:app", f"--max-memory={size}"])
    assert result.exit_code == 2
    assert "512M or 1.5G" in result.output


def test_it_is_refused_where_sizes_cannot_be_read(monkeypatch):
    monkeypatch.setattr(memory, "resident", lambda _: 0)
    result = CliRunner().invoke(cli, ["worker", "jobs:app", "--max-memory=1G"])
    assert (result.exit_code, "Use --max-jobs" in result.output) == (2, True)
