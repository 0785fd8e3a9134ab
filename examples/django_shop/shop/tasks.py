import django

from .models import Order

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task
def send_receipt(order_id: int) -> None:
    print(f"A receipt for {Order.objects.get(id=order_id).email}")
