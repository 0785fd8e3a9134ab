"""The steps of an order. Prices are in cents."""

from celery.utils.log import get_task_logger

from shop.celery import app

logger = get_task_logger(__name__)

PRICES = {"tea": 450, "teapot": 2400, "cup": 600}


@app.task
def price(item, quantity):
    return PRICES[item] * quantity


@app.task
def add_up(amounts):
    return sum(amounts)


@app.task(bind=True, max_retries=5)
def charge(self, cents, customer):
    attempt = self.request.retries + 1
    try:
        call_the_bank(attempt)
    except ConnectionError as error:
        raise self.retry(exc=error, countdown=1) from error
    return f"Charged {customer} ${cents / 100:.2f} on attempt {attempt}"


@app.task
def ask_for_review(customer):
    return f"Asked {customer} for a review"


@app.task(ignore_result=True)
def check_stock():
    logger.info("%d products are in stock", len(PRICES))


def call_the_bank(attempt):
    """Stands in for a payment service that answers only at the third attempt."""
    if attempt < 3:
        raise ConnectionError("The bank did not answer.")
