from django.db import transaction

from .models import Order
from .queue import app
from .tasks import send_receipt


@app.job(once=True)
def charge(order_id: int) -> None:
    with transaction.atomic():  # Django's tasks go through the outbox too.
        Order.objects.filter(id=order_id).update(charged=True)
        send_receipt.enqueue(order_id)
