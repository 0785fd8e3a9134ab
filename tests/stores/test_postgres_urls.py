"""A PostgreSQL URL is read as libpq and SQLAlchemy mean it, and its password is never shown."""

import sys

import pytest
from sqlalchemy import URL

from suisha import App, ConfigError, StoreError
from suisha._stores.postgres.url import PostgresUrl
from tests.support import free_port


@pytest.mark.parametrize(
    ("text", "options", "shown"),
    [
        ("postgres://", {}, "/"),
        (" POSTGRESQL://db/shop\n", {"host": "db", "dbname": "shop"}, "db/shop"),
        ("postgresql://[::1]:6432", {"host": "::1", "port": "6432"}, "[::1]:6432/"),
        ("postgresql://a:1,b/x", {"host": "a,b", "port": "1,", "dbname": "x"}, "a:1,b/x"),
        ("postgresql://%2Frun%2Fpg", {"host": "/run/pg"}, "/run/pg/"),
        ("postgresql://:5433?host=/run/pg", {"host": "/run/pg", "port": "5433"}, "/run/pg:5433/"),
        ("postgresql+psycopg2://?host=a:1&host=b:2", {"host": "a,b", "port": "1,2"}, "a:1,b:2/"),
        ("postgresql://?host=a,b&port=7", {"host": "a,b", "port": "7"}, "a:7,b:7/"),
        ("postgresql://?password=a+b@c", {"password": "a+b@c"}, "/"),
        ("postgresql://?schema=jobs", {}, "/?schema=jobs"),
        (
            "postgresql+asyncpg://?ssl=require&prepared_statement_cache_size=0",
            {"sslmode": "require"},
            "/",
        ),
    ],
)
def test_each_form_gives_libpqs_options(text, options, shown):
    App(store=text)
    url = PostgresUrl(text)
    assert (url.options, url.shown) == (options, f"postgresql://{shown}")


def test_whatever_sqlalchemy_writes_is_read_back():
    query = {"options": "-c work_mem=8MB", "application_name": "a b+c"}
    url = URL.create("postgresql+psycopg", "me@corp", "p /?#@:%+[水", "db", 5433, "shop", query)
    assert PostgresUrl(url.render_as_string(hide_password=False)).options == query | {
        "user": "me@corp",
        "password": "p /?#@:%+[水",
        "host": "db",
        "port": "5433",
        "dbname": "shop",
    }


@pytest.mark.parametrize(
    "rest",
    [
        "me:hunter2/x@db/shop",
        "me:12/hunter2@db",
        "me:12?hunter2=x@db/shop",
        "me:12?hunter2@db/shop",
        "me:x@y/hunter2@db/shop",
        "me:hunter2",
        "me:hunter2%00@db",
        "me:hunter2@db?schema=a-b",
        'me:hunter2@db?schema=a"',
    ],
)
def test_a_malformed_url_is_refused_and_not_quoted(rest):
    with pytest.raises(ConfigError, match=r"Percent-encode|not a plain name") as refused:
        App(store=f"postgresql://{rest}")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(("query", "cause"), [("", "refused"), ("?sslmod=require", '"sslmod"')])
def test_a_failure_to_connect_gives_its_cause_and_no_password(query, cause):
    place = f"127.0.0.1:{free_port()}/shop"
    with pytest.raises(StoreError, match=f"^postgresql://{place} .*{cause}") as failed:
        App(broker="local", store=f"postgresql://me:hunter2@{place}{query}").admin.jobs()
    assert "hunter2" not in repr([failed.value, failed.value.__cause__])


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r'pip install "suisha\[postgres\]"'):
        App(broker="local", store="postgresql://127.0.0.1:9").admin.jobs()
