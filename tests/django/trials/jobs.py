import os

from shop.models import Order  # Before the app's module, which would set Django up.
from shop.queue import app


@app.job
def count() -> int:
    return Order.objects.count()


@app.job
async def acount() -> int:
    return await Order.objects.acount()


@app.job(executor="process")
def count_apart() -> None:
    print(f"Process {os.getpid()} counts {Order.objects.count()}")


@app.job
def read(order_id: int, padding: str = "") -> str:
    return Order.objects.get(id=order_id).email
