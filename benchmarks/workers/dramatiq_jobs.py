"""Dramatiq with its default middleware, and a connection for each thread."""

import dramatiq
from botocore.config import Config
from dramatiq_sqs import SQSBroker
from work import CONCURRENCY, TEMPLATE, plain, producing

dramatiq.set_broker(SQSBroker(config=Config(max_pool_connections=CONCURRENCY)))
notify = dramatiq.actor(plain, actor_name="notify")

if __name__ == "__main__":
    notify.send(0, TEMPLATE, False)
    with producing() as numbers:
        for n in numbers:
            notify.send(n, TEMPLATE, False)
