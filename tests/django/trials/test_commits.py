"""`on_commit`. `manage.py test` runs these."""

import contextlib

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from django.test import TransactionTestCase
from shop.models import Order
from shop.queue import app

from suisha import ArgumentError, EnqueueError
from suisha.testing import harness

from .jobs import read

later = read.using(on_commit=True)


class Commits(TransactionTestCase):
    def setUp(self):
        self.h = self.enterContext(harness(app))

    def test_a_job_waits_for_its_commit(self):
        for enqueue in (later.enqueue, async_to_sync(later.aenqueue)):
            with transaction.atomic():
                handle = enqueue(Order.objects.create(email="ann@example.com").id)
                assert self.h.enqueued(read) == []
            self.h.run()
            assert handle.result() == "ann@example.com"

    def test_a_rollback_takes_its_jobs_with_it(self):
        with transaction.atomic():
            later.enqueue(1)
            with contextlib.suppress(KeyError), transaction.atomic():
                dropped = later.enqueue(2)
                raise KeyError
        later.enqueue(3)
        assert [each["order_id"] for each in self.h.enqueued(read)] == [1, 3]
        assert dropped.status() is None

    def test_it_is_checked_before_the_commit(self):
        with transaction.atomic():
            with pytest.raises(ArgumentError):
                later.enqueue("seven")
            with pytest.raises(EnqueueError, match="limit"):
                later.enqueue(7, "x" * 2_000_000)
            with pytest.raises(EnqueueError, match=r"transaction\.on_commit"):
                app.enqueue_many([later.prepare(7)])

    def test_a_unique_jobs_handle_becomes_the_first_ones(self):
        with transaction.atomic():
            first, second = (later.using(unique="key").enqueue(1) for _ in range(2))
        assert first.id == second.id
        assert len(self.h.enqueued(read)) == 1
