"""Workflows whose steps return random tokens. A token that changes shows a step that ran again."""

import os
from datetime import UTC, datetime

from soak import notes
from suisha import Flow, Reject, Signal, StepFailed

from .jobs import app, broken

KINDS = {"plain": 50, "signalled": 30, "nested": 15, "broken": 5}
approved = Signal("approved", int)


def draw() -> str:
    return os.urandom(4).hex()


@app.job(queue="jobs")
def part(number: int, token: str) -> str:
    notes.write("saw", number, "draw", kind=token)
    return draw()


def report(number: int, token: str, parts: list[str]) -> None:
    notes.write("saw", number, "draw", kind=token)
    notes.write("saw", number, "parts", kind="+".join(parts))


def undo(number: int) -> None:
    notes.write("undone", number)


@app.workflow(queue="jobs")
async def inner(flow: Flow, number: int, token: str) -> str:
    return await flow.acall("part", part.prepare(number, token))


@app.workflow(queue="jobs")
def order(flow: Flow, number: int, kind: str, due: float) -> None:
    token = flow.step("draw", draw)
    children = [part.prepare(number, token) for _ in range(3)]
    try:
        parts = flow.map("parts", children, window=2 if number % 2 else None)
    except StepFailed:  # No part ever fails, whatever the workers and the servers do.
        return flow.step("undo", undo, number)
    flow.step("report", report, number, token, parts)
    if kind == "signalled" and flow.wait("approval", approved) != number:
        raise Reject("It got another workflow's signal.")
    if kind == "nested":
        flow.call("inner", inner.prepare(number, token))
    flow.sleep("rest", datetime.fromtimestamp(due, UTC))
    flow.step("report again", report, number, token, parts)
    return flow.step("finish", broken, number, due + 3 if kind == "broken" else 0)
