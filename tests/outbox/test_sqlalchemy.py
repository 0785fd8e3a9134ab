"""Committed means sent, and rolled back means never sent, in each way that SQLAlchemy has."""

import asyncio
import contextlib

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import suisha.sqlalchemy
from suisha import App, ConfigError, EnqueueError
from suisha.testing import harness
from tests.support import wait_for


def test_sessions_connections_and_savepoints(app, engine, database, charge, sent):
    with Session(engine) as session, session.begin():
        charge.using(transaction=session).enqueue(1)
        with session.begin_nested():
            charge.using(transaction=session).enqueue(2)
        with contextlib.suppress(KeyError), session.begin_nested():
            charge.using(transaction=session).enqueue(-1)
            raise KeyError
        assert sent() == []
    assert sent() == [1, 2]
    with Session(engine) as session:
        with session.begin_nested():
            charge.using(transaction=session).enqueue(-2)
        session.rollback()
        charge.using(transaction=session).enqueue(3)
        session.commit()
        charge.using(transaction=session).enqueue(4)
        session.commit()
        charge.using(transaction=session).enqueue(-3)
    with engine.connect() as connection:
        charge.using(transaction=connection).enqueue(5)
        connection.commit()
        assert sent() == [1, 2, 3, 4, 5]
        with connection.begin() as outer:
            with Session(connection, join_transaction_mode="create_savepoint") as inner:
                charge.using(transaction=inner).enqueue(-4)
                inner.commit()
            charge.using(transaction=outer).enqueue(-5)
            outer.rollback()
    scoped = scoped_session(sessionmaker(engine))
    app.enqueue_many(charge.using(transaction=scoped).prepare(n) for n in (6, 7))
    scoped.commit()
    assert (sent(), database.rows) == ([1, 2, 3, 4, 5, 6, 7], 0)


def test_async_sessions_and_connections(app, database, charge, sent):
    async def main():
        engine = create_async_engine(database.async_url)
        suisha.sqlalchemy.install(app, engine).create(database.engine)
        async with AsyncSession(engine) as session, session.begin():
            await charge.using(transaction=session).aenqueue("a")
            await app.queue("default").asend("b", transaction=session)
            with pytest.raises(ConfigError, match="aenqueue"):
                charge.using(transaction=session).enqueue("no")
        with pytest.raises(EnqueueError, match="closed"):
            await charge.using(transaction=session).aenqueue("no")
        async with engine.connect() as connection:
            await charge.using(transaction=connection).aenqueue("no")
        with pytest.raises(EnqueueError, match="closed"):
            await charge.using(transaction=connection).aenqueue("no")
        async with engine.begin() as connection:
            await app.queue("default").asend_many(["c"], transaction=connection)
        await engine.dispose()

    asyncio.run(main())
    assert (sent(), database.rows) == (["a", "b", "c"], 0)


def test_a_message_arrives_as_it_was_written(app, engine, lab):
    body, attributes = "é😀 :name %s \\ '" * 20_000, {"text": "ü", "number": 7, "bytes": b"\0\xff"}
    with engine.begin() as connection:
        app.queue("default").send(body, attributes=attributes, transaction=connection)
    with app.stream("default") as stream:
        message = next(iter(stream))
        assert (message.body == body, message.attributes) == (True, attributes)


def test_bad_input_is_refused_at_enqueue(app, database, charge, sent):
    engine = database.engine
    with engine.begin() as connection, pytest.raises(ConfigError, match=r"sqlalchemy\.install"):
        charge.using(transaction=connection).enqueue(1)
    table = suisha.sqlalchemy.install(app, engine)
    with pytest.raises(ConfigError, match="does not exist"), engine.begin() as connection:
        charge.using(transaction=connection).enqueue(1)
    assert "does not exist" in app.admin.outbox()[0].error
    table.create(engine)
    with Session(engine) as session, session.begin() as transaction:
        with pytest.raises(EnqueueError, match="limit is"):
            charge.using(transaction=session).enqueue("x" * 2**20)
        charge.using(transaction=session).enqueue(1)
    for closed in (connection, session, transaction):
        with pytest.raises(EnqueueError, match="closed"):
            charge.using(transaction=closed).enqueue(2)
    other = sqlalchemy.create_engine("sqlite://")
    with Session(other) as session, pytest.raises(ConfigError, match="another engine"):
        charge.using(transaction=session).enqueue(2)
    for wrong, words in [
        (engine, "not Engine"),
        ("default", "INSTALLED_APPS"),
        (7, "builtins.int"),
    ]:
        with pytest.raises(ConfigError, match=words):
            charge.using(transaction=wrong).enqueue(2)
    assert sent() == [1]


def test_alembic_sees_the_table_and_then_no_difference(app, database):
    suisha.sqlalchemy.install(app, database.engine, metadata=(metadata := sqlalchemy.MetaData()))
    suisha.sqlalchemy.install(App(), database.engine, metadata=metadata)

    def differences():
        with database.engine.connect() as connection:
            return [
                d[0] for d in compare_metadata(MigrationContext.configure(connection), metadata)
            ]

    assert differences() == ["add_table", "add_index", "add_index"]
    metadata.create_all(database.engine)
    assert differences() == []


def test_unique_and_the_record(redis, app, engine, charge, sent):
    with engine.begin() as connection:
        charge.using(transaction=connection, unique="k").enqueue(-1)
        connection.rollback()
    with engine.begin() as connection:
        first = charge.using(transaction=connection, unique="k").enqueue(1)
    assert (sent(), first.status()) == ([1], "queued")
    with engine.begin() as connection:
        second = charge.using(transaction=connection, unique="k").enqueue(2)
    assert (sent(), second.id, app.admin.outbox()[0].waiting) == ([1], first.id, 0)


def test_the_harness_follows_the_same_rules(app, engine, charge, lab):
    with harness(app) as h:
        with engine.connect() as connection:
            charge.using(transaction=connection).enqueue(-1)
            connection.rollback()
            charge.using(transaction=connection, delay=3600).enqueue(1)
            assert h.enqueued(charge) == []
            began = h.now
            h.advance(3000)
            connection.commit()
        assert h.enqueued(charge) == [{"order": 1}]
        h.run()
        assert (charge.ran, round((h.now - began).total_seconds())) == ([1], 3600)
    assert lab.ledger("default")["sent"] == 0


def test_a_database_in_memory_is_relayed_at_the_commit(app, charge, sent):
    engine = sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.StaticPool)
    suisha.sqlalchemy.install(app, engine).create(engine)
    with Session(engine) as session, session.begin():
        charge.using(transaction=session).enqueue(1)
    assert (sent(), app.admin.outbox()[0].waiting) == ([1], 0)


def test_autocommit_needs_no_commit(app, database, charge, lab):
    engine = sqlalchemy.create_engine(database.url, isolation_level="AUTOCOMMIT")
    suisha.sqlalchemy.install(app, engine).create(engine)
    with engine.connect() as connection:
        charge.using(transaction=connection).enqueue(1)
        wait_for(lambda: lab.ledger("default")["sent"])
    engine.dispose()


def test_a_session_inside_a_tests_transaction_works_in_the_harness(app, engine, charge):
    with harness(app) as h, engine.connect() as connection, connection.begin() as outer:
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            with session.begin_nested():
                charge.using(transaction=session).enqueue(-1)
            session.rollback()
            charge.using(transaction=session).enqueue(1)
            session.commit()
        assert h.enqueued(charge) == [{"order": 1}]
        outer.rollback()


def test_a_session_with_several_engines_must_name_its_connection(app, engine, charge, sent):
    orders = sqlalchemy.Table("orders", sqlalchemy.MetaData())
    other = sqlalchemy.create_engine("sqlite://")
    with Session(engine, binds={orders: other}) as session:
        with pytest.raises(ConfigError, match="several engines"):
            charge.using(transaction=session).enqueue(-1)
        charge.using(transaction=session.connection()).enqueue(1)
        session.commit()
    with Session(binds={orders: engine}) as session, session.begin():
        charge.using(transaction=session).enqueue(2)
    assert sent() == [1, 2]


def test_two_engines_of_one_database_count_once(app, engine, database):
    suisha.sqlalchemy.install(app, create_async_engine(database.async_url))
    assert [each.error for each in app.admin.outbox()] == [None]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_two_phase_commit_is_heard(engine, charge, sent):
    with Session(engine, twophase=True) as session, session.begin():
        charge.using(transaction=session).enqueue(1)
    assert sent() == [1]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_row_in_another_schema_is_reported(app, engine, database, charge, sent, caplog):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE SCHEMA tenant; SET LOCAL search_path = tenant, public")
        suisha.sqlalchemy.install(app, engine).create(connection)
        charge.using(transaction=connection).enqueue(1)
    assert sent() == []
    database.ask("DROP SCHEMA tenant CASCADE")
    assert "where no relay" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_relay_works_at_read_committed(engine, charge, sent, isolation_levels):
    levels = isolation_levels()
    with engine.begin() as connection:
        charge.using(transaction=connection).enqueue(1)
    assert (sent(), levels()) == ([1], {"read committed"})
