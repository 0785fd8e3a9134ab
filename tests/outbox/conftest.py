import json

import pytest
import sqlalchemy
from sqlalchemy import text

import suisha.sqlalchemy
from mariadblab import MariaDb
from postgreslab import Postgres
from tests.support import free_port

SLOW = pytest.mark.slow
ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


@pytest.fixture(scope="session")
def outbox_postgres():
    with Postgres(free_port()) as server:
        yield server


@pytest.fixture(scope="session")
def outbox_mariadb():
    with MariaDb(free_port()) as server:
        yield server


class Database:
    def __init__(self, url, server=None):
        self.url, self.server = sqlalchemy.make_url(url), server
        self.vendor = self.url.get_backend_name()
        self.async_url = self.url.set(drivername=f"{self.vendor}+{ASYNC_DRIVERS[self.vendor]}")
        self.engine = sqlalchemy.create_engine(url, pool_pre_ping=True)
        if self.vendor == "sqlite":  # Python's driver would not begin before a savepoint.
            sqlalchemy.event.listen(
                self.engine, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE")
            )

    def ask(self, query):
        with self.engine.begin() as connection:
            result = connection.execute(text(query))
            return result.all() if result.returns_rows else []

    @property
    def rows(self):
        return self.ask("SELECT COUNT(*) FROM suisha_outbox")[0][0]


@pytest.fixture(
    params=["sqlite", pytest.param("postgres", marks=SLOW), pytest.param("mariadb", marks=SLOW)]
)
def database(request, tmp_path, apps):
    """An empty database of each kind."""
    if request.param == "sqlite":
        found = Database(f"sqlite:///{tmp_path}/shop.sqlite3")
    else:
        server = request.getfixturevalue(f"outbox_{request.param}")
        found = Database(server.url.replace("postgresql:", "postgresql+psycopg:"), server)
        everything = sqlalchemy.MetaData()
        everything.reflect(found.engine)
        everything.drop_all(found.engine)
    yield found
    for app in apps:
        app.close()
    found.engine.dispose()


@pytest.fixture
def engine(app, database):
    """The database's engine, with the app's outbox in it."""
    suisha.sqlalchemy.install(app, database.engine).create(database.engine)
    return database.engine


@pytest.fixture
def charge(app):
    @app.job
    def charge(order: int | str) -> None:
        charge.ran.append(order)

    charge.ran = []
    return charge


@pytest.fixture
def sent(app, lab):
    """Waits for this process's sends, and returns the orders or bodies in a queue."""

    def sent(queue="default"):
        app.flush()
        bodies = [each["Body"] for each in lab.peek(queue)]
        jobs = [
            json.loads(json.loads(b)["payload"])["order"] if "payload" in b else b for b in bodies
        ]
        return jobs if queue.endswith(".fifo") else sorted(jobs)

    return sent


@pytest.fixture(params=["read committed", "serializable"])
def isolation_levels(request, database):
    """Sets PostgreSQL's default. Once the outbox exists, call it to get a function which returns
    the levels of the statements that have updated or deleted rows since."""

    def watch():
        database.ask("CREATE TABLE levels (level text)")
        database.ask(
            "CREATE OR REPLACE FUNCTION note_level() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
            "INSERT INTO levels VALUES (current_setting('transaction_isolation')); RETURN NULL; "
            "END $$"
        )
        database.ask(
            "CREATE TRIGGER noting AFTER UPDATE OR DELETE ON suisha_outbox "
            "EXECUTE FUNCTION note_level()"
        )
        return lambda: {level for [level] in database.ask("SELECT level FROM levels")}

    database.ask(f"ALTER ROLE postgres SET default_transaction_isolation = '{request.param}'")
    yield watch
    database.ask("ALTER ROLE postgres RESET default_transaction_isolation")
