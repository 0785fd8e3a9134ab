import time

from suisha import App

app = App(broker="sqs")


@app.consumer("default")
def handle(order: dict[str, int]) -> None:
    print(f"handled {time.time():.5f}")


handler = app.lambda_handler(partial_batch=True)
