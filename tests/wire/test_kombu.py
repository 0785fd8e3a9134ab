"""Celery's envelope, with numbers that no count can be."""

import pytest

from suisha._wire import kombu


def task_with(header, number):
    return f'{{"properties": {{}}, "headers": {{"task": "a", "id": "1", "{header}": {number}}}}}'


@pytest.mark.parametrize("header", ["retries", "suisha_generation"])
@pytest.mark.parametrize("number", ["1e999", "-1e999", "NaN"])
def test_a_count_that_is_not_finite_makes_a_task_unreadable(header, number):
    assert kombu.read(task_with(header, number)) is None


@pytest.mark.parametrize(("number", "count"), [(3, 3), (-3, 0), (10**400, 2**31)], ids=range(3))
def test_a_count_is_kept_within_what_a_store_can_hold(number, count):
    assert kombu.read(task_with("retries", number)).retry_count == count
    assert kombu.read(task_with("suisha_generation", number)).extras.generation == count
