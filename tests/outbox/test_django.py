"""Django's outbox. Django can be set up only once, so each test runs a program."""

import json
import textwrap

import pytest
import sqlalchemy

import suisha.sqlalchemy
from suisha import App

SETTINGS = """
import pymysql
pymysql.version_info = (2, 2, 1, "final", 0)
pymysql.install_as_MySQLdb()

INSTALLED_APPS = ["suisha.django", "suisha.django.outbox"]
DATABASES = {{
    "default": {default!r},
    "billing": {{"ENGINE": "django.db.backends.sqlite3", "NAME": "billing.sqlite3"}},
}}
TASKS = {{"default": {{"BACKEND": "suisha.django.Backend", "OPTIONS": {{"app": "jobs:app"}}}}}}
SUISHA_APP, USE_TZ = "jobs:app", True
"""
JOBS = """
    import contextlib, django
    from django.core.management import call_command
    from django.db import transaction

    suisha.django.install(app)
    tasks = __import__("django.tasks" if django.VERSION >= (6,) else "django_tasks", fromlist="x")

    @app.job
    def charge(order: int):
        note("ran", order)

    @tasks.task
    def notify(order):
        note("ran", order)

    def refusal(alias):
        try:
            charge.using(transaction=alias).enqueue(0)
        except suisha.SuishaError as error:
            note("refused", str(error))
"""


@pytest.fixture
def site(project, database, lab, monkeypatch):
    url = database.url
    default = {"ENGINE": f"django.db.backends.{database.vendor.replace('sqlite', 'sqlite3')}"}
    default |= {"NAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username}
    (project.folder / "settings.py").write_text(SETTINGS.format(default=default))
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "settings")
    project.write(JOBS)
    project.python = lambda source, **options: project.run(
        "-c", f"from jobs import *\n{textwrap.dedent(source)}", **options
    )
    return project


@pytest.mark.slow
def test_commits_rollbacks_and_a_death_after_the_commit(site, database, lab):
    site.python(
        """
        refusal("default")
        for alias in ("default", "billing"):
            call_command("migrate", database=alias)
        call_command("makemigrations", "--check", "--dry-run")
        refusal("biling")
        with transaction.atomic():
            charge.using(on_commit=True).enqueue(1)
            notify.enqueue(2)
            with contextlib.suppress(KeyError), transaction.atomic():
                charge.using(on_commit=True).enqueue(-1)
                notify.enqueue(-2)
                raise KeyError
        with transaction.atomic("billing"):
            charge.using(transaction="billing").enqueue(-3)
            notify.enqueue(-4)
            transaction.set_rollback(True, "billing")
            refusal("billing")
        transaction.set_autocommit(False)
        notify.enqueue(-5)
        transaction.rollback()
        transaction.set_autocommit(True)
        asyncio.run(charge.using(on_commit=True).aenqueue(3))
        app.flush()
        note("waiting", [each.waiting for each in app.admin.outbox()])
        with transaction.atomic():
            transaction.on_commit(lambda: os._exit(9))
            app.enqueue_many([charge.using(on_commit=True).prepare(4)])
            notify.enqueue(5)
        """,
        status=9,
    )
    site.python(
        """
        with transaction.atomic("billing"):
            transaction.on_commit(lambda: os._exit(9), "billing")
            charge.using(transaction="billing").enqueue(6)
        """,
        status=9,
    )
    assert (site.notes("waiting"), lab.ledger("default")["sent"]) == ([["waiting", [0, 0]]], 3)
    [missing, misspelt, failed] = [words for _, words in site.notes("refused")]
    assert "manage.py migrate" in missing
    assert 'Did you mean "billing"' in misspelt
    assert "can only roll back" in failed
    site.run("-m", "django", "suisha", "drain")
    assert sorted(order for _, order in site.notes("ran")) == [1, 2, 3, 4, 5, 6]


@pytest.mark.slow
def test_the_harness_in_a_test_case(site):
    (site.folder / "test_site.py").write_text(
        textwrap.dedent("""
        from django.test import TestCase
        from jobs import *

        class Test(TestCase):
            def test(self):
                with suisha.testing.harness(app) as h:
                    notify.enqueue(1)
                    with self.captureOnCommitCallbacks(execute=True):
                        charge.using(on_commit=True).enqueue(2)
                        self.assertEqual(h.enqueued(charge), [])
                    h.run()
        """)
    )
    assert "Ran 1 test" in site.run("-m", "django", "test", "--noinput", "test_site")
    assert site.notes() == [["ran", 1], ["ran", 2]]


@pytest.mark.slow
def test_both_libraries_make_the_same_table(site, database):
    def described():
        inspector = sqlalchemy.inspect(database.engine)
        columns = inspector.get_columns("suisha_outbox")
        indexes = inspector.get_indexes("suisha_outbox")
        return json.dumps(
            [(c["name"], c["type"].python_type.__name__, c["nullable"]) for c in columns]
            + sorted((each["name"], each["column_names"]) for each in indexes)
        )

    site.python("call_command('migrate')")
    djangos, table = described(), suisha.sqlalchemy.install(App(), database.engine)
    table.drop(database.engine)
    table.create(database.engine)
    assert described() == djangos


@pytest.mark.slow
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_relay_works_at_read_committed(site, database, isolation_levels):
    site.python("call_command('migrate')")
    levels = isolation_levels()
    site.python("charge.using(on_commit=True).enqueue(1)")
    assert (database.rows, levels()) == (0, {"read committed"})
