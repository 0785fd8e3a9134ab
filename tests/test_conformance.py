"""What makes `make conformance` fail. `make test-full` runs the suite itself."""

import pytest

from conformance import verdict
from conformance.plan import Plan


@pytest.mark.parametrize(
    ("phases", "outcome"),
    [
        ("setup passed, call passed, teardown passed", "passed"),
        ("setup passed, call failed, teardown passed", "failed"),
        ("setup passed, call passed, teardown failed", "failed"),
        ("setup failed, teardown passed", "failed"),
        ("setup skipped, teardown passed", "skipped"),
        ("setup passed, call skipped, teardown failed", "failed"),
        ("setup passed, call passed", "not run"),
        ("setup passed, teardown passed", "not run"),
    ],
)
def test_a_test_passes_only_if_every_phase_does(phases, outcome):
    reports = [("a", "collected", "not run")]
    reports += [("a", *phase.split()) for phase in phases.split(", ")]
    assert verdict.results_of(reports) == {"a": outcome}


@pytest.mark.parametrize("ours", ["passed", "failed"])
def test_a_test_that_celery_fails_is_not_required(ours):
    runs = {"celery": {"a": "passed", "b": "failed"}, "suisha": {"a": "passed", "b": ours}}
    assert verdict.faults(runs, {"b"}) == []


@pytest.mark.parametrize("outcome", ["failed", "skipped", "not run"])
@pytest.mark.parametrize("other", [{}, {"celery": {"a": "passed", "b": "passed"}}])
def test_a_test_that_only_celery_passes_is_a_fault(other, outcome):
    (fault,) = verdict.faults(other | {"suisha": {"a": "passed", "b": outcome}}, set())
    assert fault.endswith(f"{outcome}: b")


def test_a_test_that_is_missing_from_our_run_is_a_fault():
    runs = {"celery": {"a": "passed", "b": "passed"}, "suisha": {"a": "passed"}}
    (fault,) = verdict.faults(runs, set())
    assert fault.endswith("not run: b")


def test_the_list_cannot_excuse_a_test_that_celery_passes():
    stale, ours = verdict.faults({"celery": {"a": "passed"}, "suisha": {"a": "failed"}}, {"a"})
    assert "remove it from celery_does_not_pass.txt: a" in stale
    assert ours.endswith("failed: a")


def test_a_failure_of_celerys_must_be_on_the_list():
    """Or a broken set-up, in which both workers fail everything, would pass."""
    (fault,) = verdict.faults({"celery": {"a": "failed"}, "suisha": {"a": "failed"}}, set())
    assert "not in celery_does_not_pass.txt: a" in fault


def test_a_line_for_one_pool_excuses_a_test_on_that_pool_alone():
    processes, threads = verdict.listed("processes"), verdict.listed("threads")
    assert processes < threads
    assert "test_tasks.py::test_tasks::test_expired" in threads - processes


def test_a_run_of_nothing_is_a_fault():
    assert verdict.faults({"suisha": {}}, set()) == ["No test ran on suisha's worker."]


@pytest.mark.parametrize(
    ("only", "left_out", "expected"),
    [(None, [], "abcdefg"), (None, ["b", "z"], "acdefg"), (["c", "f", "z"], [], "cf")],
)
def test_each_wanted_test_is_in_exactly_one_shard(only, left_out, expected):
    shares = [Plan(shard, 3, only, left_out).share(list("abcdefg")) for shard in range(3)]
    assert sorted(name for share in shares for name in share) == list(expected)
