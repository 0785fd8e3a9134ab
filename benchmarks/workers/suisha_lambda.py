import time

from suisha import App

app = App(broker="sqs")


@app.consumer("default")
def handle(order: dict[str, int]) -> None:
    print("handled", time.time())


handler = app.lambda_handler(partial_batch=True)
