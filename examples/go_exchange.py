"""Python's half of an exchange with a Go service that uses go-sqs-worker.

Go enqueues "ResizeImage" on python-jobs. This runs it, and enqueues Go's "ImageResized" on go-jobs.

export SUISHA_BROKER=sqs
suisha queues create --app go_exchange:app
suisha worker go_exchange:app
"""

import msgspec

from suisha import App

app = App()
image_resized = app.remote("ImageResized", queue="go-jobs")


class Size(msgspec.Struct, rename="pascal"):
    """A Go struct with no JSON tags has keys like `Width`."""

    width: int
    height: int


@app.job(name="ResizeImage", queue="python-jobs")
def resize_image(key: str, size: Size) -> None:
    image_resized.enqueue(key=f"{size.width}x{size.height}/{key}")
