"""A real Django project, through its `manage.py`."""

import re

import pytest

from postgreslab import Postgres
from suisha import App, ConfigError
from tests.support import free_port, wait_for


def manage(shop, *arguments, **options):
    return shop.run("manage.py", *arguments, **options)


def shell(shop, source, **options):
    return manage(shop, "shell", "--verbosity=0", "-c", source, **options)


@pytest.mark.parametrize(
    "label", ["shop", "trials.test_tasks", "trials.test_results", "trials.test_commits"]
)
def test_the_projects_own_tests(shop, label):
    output = manage(shop, "test", label, f"--settings={label.partition('.')[0]}.settings")
    assert re.search(r"Ran [1-9]\d* tests?.*OK", output, re.DOTALL)


def test_the_shops_order_is_charged_though_its_process_dies_at_the_commit(shop, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    manage(shop, "migrate", "--run-syncdb")
    source = """if True:
        import os
        from django.db import transaction
        from django.test import Client
        with transaction.atomic():
            transaction.on_commit(lambda: os._exit(9))
            Client(SERVER_NAME="localhost").post("/orders", {"email": "ann@example.com"})
    """
    shell(shop, source, status=9)
    assert "A receipt for ann@example.com" in manage(shop, "suisha", "drain")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--processes", "2", "--settings=trials.settings"]])
def test_a_worker_finds_every_job_and_task(shop, lab, redis, flags):
    manage(shop, "migrate", "--run-syncdb")
    manage(shop, "suisha", "queues", "create")
    worker = shop.start("manage.py", "suisha", "worker", "--grace", 2, *flags)
    shell(
        shop,
        "from django.test import Client; from trials import jobs, tasks;"
        "Client(SERVER_NAME='localhost').post('/orders', {'email': 'ann@example.com'});"
        "jobs.count_apart.enqueue();"
        "tasks.borrowed.using(backend='default', queue_name='slow').enqueue()",
    )
    lines = ["A receipt for ann@example.com", "counts 1", "The borrowed task ran"]
    wait_for(lambda: all(line in worker.output() for line in lines), 60, worker.output)
    worker.terminate()
    assert worker.wait(30) == 0
    assert "unheard-of" not in worker.output()


def test_without_a_store_there_are_no_results(shop, lab):
    source = "from trials.tasks import echo; print(echo.get_backend().supports_get_result);"
    output = shell(shop, f"{source} echo.enqueue().refresh()", status=1)
    assert "False\n" in output
    assert "NotImplementedError: A task's result needs a store" in output


@pytest.mark.slow
def test_the_next_job_works_after_the_database_has_dropped_its_connections(shop, monkeypatch):
    others = "FROM pg_stat_activity WHERE pid != pg_backend_pid() AND client_port IS NOT NULL"
    many = "[job.enqueue() for job in [jobs.count, jobs.acount] * 20]"
    work = f"from trials import jobs; print([each.result(timeout=60) for each in {many}])"
    with Postgres(free_port()) as database:
        monkeypatch.setenv("POSTGRES_PORT", str(database.port))
        manage(shop, "migrate", "--run-syncdb")
        worker = shop.start("-m", "suisha", "worker", "shop.queue:app", "--concurrency", 3)
        for _ in range(2):
            assert str([0] * 40) in shell(shop, work)
            wait_for(lambda: 1 <= len(database.ask(f"SELECT pid {others}")) <= 3)
            database.ask(f"SELECT pg_terminate_backend(pid, 5000) {others}")
    assert "failed" not in re.sub(r"\b0 failed", "", worker.output())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('TASKS["default"]["OPTIONS"] = {}', "must name a suisha.App"),
        ('TASKS["default"]["OPTIONS"]["app"] = "shop.qeue:app"', "No module named 'shop.qeue'"),
        ('TASKS["default"]["OPTIONS"]["retry"] = 3', 'no option "retry"'),
        ('TASKS["default"] = TASKS["elsewhere"] | {"QUEUES": []}', 'Add SUISHA_APP = "module'),
    ],
)
def test_a_wrong_setting_is_named(shop, setting, words):
    with (shop.folder / "trials/settings.py").open("a") as settings:
        settings.write(setting)
    assert words in manage(shop, "suisha", "drain", status=1)


def test_missing_settings_are_named(shop, monkeypatch):
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    assert "Set DJANGO_SETTINGS_MODULE" in shop.suisha("drain", "shop.queue:app", status=1)


def test_on_commit_needs_install():
    with pytest.raises(ConfigError, match=r"suisha\.django\.install"):
        App(broker="local").remote("Far").using(on_commit=True).enqueue()


@pytest.mark.slow
def test_the_app_can_be_imported_by_the_projects_own_package(shop, monkeypatch):
    (shop.folder / "shop/__init__.py").write_text("from .queue import app")
    (shop.folder / "live.py").write_text("from shop.settings import *")
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "live")
    assert "Ran 2 tests" in manage(shop, "test", "shop")
    manage(shop, "migrate", "--run-syncdb")
    assert "charge" in shop.suisha("drain", "shop:app")
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    shop.run("-c", "import shop")


def test_a_result_is_there_at_once_for_another_process(shop):
    source = """if True:
        import suisha
        from trials.tasks import echo
        echo.get_result(echo.enqueue().id)
        theirs = suisha.App().job(name=echo.module_path)(lambda args, kwargs: None)
        print(echo.get_result(theirs.enqueue([7], {}).id).args)
    """
    assert "[7]" in shell(shop, source)
