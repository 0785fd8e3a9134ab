"""One FastAPI process that enqueues jobs, runs them, and shows them on the dashboard.

pip install fastapi "suisha[web]"
export DASHBOARD_TOKEN=a-long-secret
uvicorn fastapi_app:api
curl -X POST localhost:8000/reports/7    # the dashboard is at /suisha/
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException

from suisha import App, current
from suisha.web import Token, dashboard

app = App()


@app.job(timeout=60)
async def build_report(user_id: int) -> str:
    for page in range(1, 4):
        await asyncio.sleep(0.1)
        current().progress(page / 3, f"page {page} of 3")
    return f"reports/{user_id}.pdf"


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with app.worker():
        yield


api = FastAPI(lifespan=lifespan)
api.mount("/suisha", dashboard(app, auth=Token(os.environ["DASHBOARD_TOKEN"])))


@api.post("/reports/{user_id}", status_code=202)
async def order_report(user_id: int) -> dict[str, str]:
    handle = await build_report.aenqueue(user_id)
    return {"id": handle.id}


@api.get("/reports/{id}")
async def show_report(id: str) -> dict[str, str | None]:
    handle = build_report.handle(id)
    if not (status := await handle.astatus()):
        raise HTTPException(404)
    return {"status": status, "file": await handle.aresult() if status == "success" else None}
