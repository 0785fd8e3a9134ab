"""Places an order, and prints what the workers made of it."""

from celery import chord
from shop.tasks import add_up, ask_for_review, charge, price

BASKET = {"tea": 2, "teapot": 1, "cup": 4}

# The items are priced in parallel, then added up, and the total is charged.
total = chord([price.s(item, quantity) for item, quantity in BASKET.items()], add_up.s())
payment = (total | charge.s("Ada")).delay()
print(payment.get(timeout=60))

review = ask_for_review.apply_async(["Ada"], countdown=3)
print(review.get(timeout=60))
