from django.test import TestCase

from suisha.testing import harness

from .jobs import charge
from .models import Order
from .queue import app


class OrderTests(TestCase):
    def test_an_order_is_charged(self):
        with harness(app) as h:
            with self.captureOnCommitCallbacks(execute=True):
                order_id = self.client.post("/orders", {"email": "ann@example.com"}).json()["order"]
            assert h.enqueued(charge) == [{"order_id": order_id}]
            assert h.run().success == 2
        assert Order.objects.get().charged
