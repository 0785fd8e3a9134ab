from django.db import transaction
from django.test import TransactionTestCase

from suisha.testing import harness

from .jobs import charge
from .models import Order
from .queue import app


class OrderTests(TransactionTestCase):
    def test_an_order_is_charged(self):
        with harness(app) as h:
            order_id = self.client.post("/orders", {"email": "ann@example.com"}).json()["order"]
            assert h.enqueued(charge) == [{"order_id": order_id}]
            assert h.run().success == 2
        assert Order.objects.get().charged

    def test_an_order_that_is_rolled_back_is_not_charged(self):
        with harness(app) as h:
            with transaction.atomic():
                self.client.post("/orders", {"email": "ann@example.com"})
                assert [outbox.waiting for outbox in app.admin.outbox()] == [1]
                transaction.set_rollback(True)
            assert [outbox.waiting for outbox in app.admin.outbox()] == [0]
            assert h.enqueued(charge) == []
