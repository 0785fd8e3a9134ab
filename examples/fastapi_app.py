"""One FastAPI process that enqueues jobs, runs them, and shows them on the dashboard.

Each job goes through the outbox, so it is sent if, and only if, its report's row is committed.

pip install fastapi aiosqlite "suisha[sqlalchemy,web]"
export DASHBOARD_TOKEN=a-long-secret     # and DATABASE_URL, for a database other than SQLite
uvicorn fastapi_app:api
curl -X POST localhost:8000/reports/7    # the dashboard is at /suisha/
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException
from sqlalchemy import String
from sqlalchemy.exc import IntegrityError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

import suisha.sqlalchemy
from suisha import App, current
from suisha.web import Token, dashboard


class Base(DeclarativeBase):
    pass


class Report(Base):
    __tablename__ = "reports"
    job_id: Mapped[str] = mapped_column(String(64), primary_key=True)
    user_id: Mapped[int] = mapped_column(unique=True)


engine = create_async_engine(os.getenv("DATABASE_URL", "sqlite+aiosqlite:///reports.sqlite3"))
Session = async_sessionmaker(engine)
app = App()
suisha.sqlalchemy.install(app, engine, metadata=Base.metadata)


@app.job(timeout=60)
async def build_report(user_id: int) -> str:
    for page in range(1, 4):
        await asyncio.sleep(0.1)
        current().progress(page / 3, f"page {page} of 3")
    return f"reports/{user_id}.pdf"


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)  # Or let Alembic make the tables.
    async with app.worker():
        yield
    await engine.dispose()


api = FastAPI(lifespan=lifespan)
api.mount("/suisha", dashboard(app, auth=Token(os.environ["DASHBOARD_TOKEN"])))


@api.post("/reports/{user_id}", status_code=202)
async def order_report(user_id: int) -> dict[str, str]:
    try:
        async with Session.begin() as session:
            handle = await build_report.using(transaction=session).aenqueue(user_id)
            session.add(Report(job_id=handle.id, user_id=user_id))
    except IntegrityError:  # The job has been rolled back with the row.
        raise HTTPException(409, "This user already has a report.") from None
    return {"id": handle.id}


@api.get("/reports/{id}")
async def show_report(id: str) -> dict[str, str | None]:
    async with Session() as session:
        if not await session.get(Report, id):
            raise HTTPException(404)
    handle = build_report.handle(id)
    status = await handle.astatus()  # It is None while the job is still in the outbox.
    return {"status": status, "file": await handle.aresult() if status == "success" else None}
