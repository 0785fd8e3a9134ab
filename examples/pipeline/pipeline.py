"""Splits a document, reads its pages side by side, merges them, waits for a review, and publishes.

README.md shows how to run it, and how to kill it halfway.
"""

import time
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from suisha import App, Flow, Signal

app = App()
app.queue("documents", visibility=5)  # So that what a killed worker held comes back soon.


@dataclass
class Review:
    approved: bool
    publish_at: Annotated[datetime, Meta(tz=True)] | None = None  # A time must name its zone.


reviewed = Signal("reviewed", Review)


def split(document: str, pages: int) -> list[str]:
    print(f"Splitting {document}\n", end="", flush=True)
    return [f"{document}#{number}" for number in range(1, pages + 1)]


@app.job(queue="documents")
def read_page(page: str) -> str:
    print(f"Reading {page}\n", end="", flush=True)
    time.sleep(0.1)  # Stands for text recognition.
    return f"The text of {page}."


def merge(document: str, texts: list[str]) -> str:
    """Large data goes in a file or in S3, and the workflow keeps only its path."""
    draft = Path(f"{document}.draft")
    draft.write_text("\n".join(texts), "utf-8")
    return str(draft)


@app.job(queue="documents")
def upload(draft: str) -> str:
    published = Path(draft).with_suffix(".txt")
    published.write_bytes(Path(draft).read_bytes())
    return str(published)


@app.workflow(queue="documents")
def publish(flow: Flow, document: str, pages: int = 500) -> str | None:
    parts = flow.step("split", split, document, pages)
    texts = flow.map("read", (read_page.prepare(page) for page in parts))
    draft = flow.step("merge", merge, document, texts)
    review = flow.wait("review", reviewed, timeout=timedelta(days=3))
    if not review.approved:
        return None
    if review.publish_at:
        flow.sleep("embargo", review.publish_at)
    return flow.call("upload", upload.prepare(draft))
