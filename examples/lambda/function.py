"""One set of handlers, run by Lambda in both ways. template.yaml deploys it."""

from dataclasses import dataclass

from suisha import App, Retry

app = App()


@dataclass
class Order:
    id: int
    email: str


@app.job(queue="emails", retry=Retry(attempts=3))
def send_receipt(order_id: int, to: str) -> None:
    print(f"Receipt for order {order_id} sent to {to}")


@app.consumer("orders")
async def on_order(order: Order) -> None:
    await send_receipt.aenqueue(order.id, order.email)


# A mapping pushes orders as they come, and the template turns ReportBatchItemFailures on.
push_orders = app.lambda_handler(queues=["orders"], partial_batch=True)

# A schedule works through the e-mails every five minutes.
drain_emails = app.lambda_handler(queues=["emails"])
