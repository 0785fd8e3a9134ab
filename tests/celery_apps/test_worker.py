"""The worker around the tasks: its settings, flags, signals, pool and schedule."""

import signal

import psutil
import pytest

from tests.support import wait_for

SLOW = pytest.mark.slow
PING = """
    @app.task
    def ping(*values):
        note("ping", *values)
"""


def test_signals_fire_in_order_and_children_inherit_what_they_set_up(shop, lab):
    shop.write("""
        loaded = []
        NAMES = '''celeryd_init worker_init after_setup_logger celeryd_after_setup worker_ready
            worker_process_init task_received task_prerun task_success task_postrun
            worker_shutting_down worker_process_shutdown worker_shutdown'''.split()
        for name in NAMES:
            def heard(name=name, **_):
                loaded.append(name)
                note("signal", name)
            getattr(signals, name).connect(heard, weak=False)

        @signals.celeryd_after_setup.connect
        def add_queue(instance, **_):
            instance.app.amqp.queues.select_add("extra")

        @app.task
        def look():
            print("printed")
            note("look", os.getpid(), loaded[:2])
    """)
    worker = shop.worker("-c", "1", "--max-tasks-per-child", "1", "-l", "info", "--grace", "5")
    shop.wait_for("signal", 6, worker)
    shop.python("look.delay(); look.apply_async(queue='extra')")
    [first, second] = shop.wait_for("look", 2, worker)
    assert len({first[0], second[0], worker.pid}) == 3
    assert first[1] == second[1] == ["celeryd_init", "worker_init"]
    shop.wait_for("signal", 18, worker)
    family = psutil.Process(worker.pid).children(recursive=True)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    heard = [name for _, name in shop.notes("signal")]
    assert heard[:4] == ["celeryd_init", "worker_init", "after_setup_logger", "celeryd_after_setup"]
    assert heard[-3:] == ["worker_shutting_down", "worker_process_shutdown", "worker_shutdown"]
    assert heard.count("worker_process_init") == heard.count("worker_process_shutdown") == 3
    assert heard.count("worker_ready") == 1
    assert "WARNING/ForkPoolWorker-1] printed" in worker.output()
    assert worker.output().count("] received") == 2
    assert not any(each.is_running() for each in family)


@SLOW
def test_no_child_outlives_a_killed_worker_and_a_large_one_is_replaced(shop):
    shop.write("""
        app.conf.worker_max_memory_per_child = 1

        @app.task
        def look(wait):
            note("look", os.getpid())
            time.sleep(wait)
    """)
    worker = shop.worker("-c", "1")
    shop.python("look.delay(0); look.delay(600)")
    [first], [second] = shop.wait_for("look", 2, worker)
    assert first != second
    family = psutil.Process(worker.pid).children(recursive=True)
    worker.kill()
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


@SLOW
def test_queues_are_named_and_created_as_kombu_does(shop, lab, sqs):
    shop.write(f"""
        app.conf.broker_transport_options |= {{"queue_name_prefix": "shop.", "visibility_timeout": 77}}
        app.conf.task_routes = {{"tasks.ping": {{"queue": "mail.high:1"}}}}
        {PING.replace(chr(10), chr(10) + "    ")}
    """)  # noqa: E501
    worker = shop.worker("-Q", "mail.high:1,celery", "--without-gossip", "-Ofair", "-n", "a@%h")
    shop.python("ping.delay(1)")
    assert shop.wait_for("ping", 1, worker) == [[1]]
    assert lab.wait_empty("shop-mail-high_1", timeout=30)
    assert "Run: suisha queues create mail.high:1 --app tasks:app" in worker.output()
    for flag in ("--without-gossip", "-O", "-n"):
        assert f"{flag} has no effect here" in worker.output()
    assert "given a dead-letter queue" in shop.suisha("queues", "create", "--app", "tasks:app")
    url = sqs().get_queue_url(QueueName="shop-mail-high_1")["QueueUrl"]
    settings = sqs().get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert settings["VisibilityTimeout"] == "77"
    assert "shop-mail-high_1-dead" in settings["RedrivePolicy"]


@SLOW
@pytest.mark.parametrize("where", ["url", "queue"])
def test_credentials_and_endpoint_come_from_celerys_settings(shop, lab, sqs, where):
    key, secret = lab.env["AWS_ACCESS_KEY_ID"], lab.env["AWS_SECRET_ACCESS_KEY"]
    queue = {"url": sqs().get_queue_url(QueueName="celery")["QueueUrl"]}
    queue |= {"access_key_id": key, "secret_access_key": secret} if where == "queue" else {}
    login = f"{key}:{secret}@" if where == "url" else ""
    shop.write(f"""
    app.conf.broker_url = {lab.env["AWS_ENDPOINT_URL"].replace("http://", f"sqs://{login}")!r}
    app.conf.task_default_queue = "work"
    app.conf.broker_transport_options = {{"predefined_queues": {{"work": {queue!r}}}}}
    {PING}""")
    shop.python("ping.delay(1)")
    lab.fill("celery", ["unreadable"])
    wrong = {"AWS_SECRET_ACCESS_KEY": "wrong", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}
    shop.drain(**wrong)
    assert (shop.notes(), len(lab.peek("celery-dead"))) == ([["ping", 1]], 1)
    assert '"other" is not in predefined_queues' in shop.drain("-Q", "other", status=1)


@pytest.mark.parametrize(
    ("setting", "flags", "words"),
    [
        ("broker_url='redis://127.0.0.1:9'", [], 'broker is "redis"'),
        ("broker_url=None", [], 'broker is "amqp"'),
        ("", ["-P", "gevent"], "--pool threads"),
        ("worker_pool='eventlet'", [], "--pool threads"),
        ("", ["--broker", "local"], "Celery sends to SQS"),
        ("", ["-B"], "--beat needs a store"),
        ("", ["--time-limit=5"], "task_time_limit"),
        ("", ["-l", "loud"], "'loud' is none of"),
    ],
)
@SLOW
def test_refusals_name_their_cause(shop, setting, flags, words):
    shop.write(f"app.conf.update({setting})")
    worker = shop.start("-m", "suisha", "worker", "tasks", *flags)
    assert worker.wait(60) in (1, 2)
    assert words in worker.output()
    assert "Traceback" not in worker.output()


@SLOW
def test_what_has_no_effect_is_named_by_the_banner_and_the_doctor(shop):
    shop.write("""
        from celery import bootsteps

        class Probe(bootsteps.StartStopStep): ...

        app.steps["worker"].add(Probe)
        app.conf.update(worker_prefetch_multiplier=1, worker_send_task_events=True)
        app.conf.update(worker_pool="threads", worker_enable_remote_control=False)
        signals.heartbeat_sent.connect(lambda **_: None, weak=False)

        @app.task(time_limit=5)
        def limited(): ...
    """)
    for output in (shop.drain(), shop.suisha("doctor", "--app", "tasks:app", status=1)):
        for name in (
            "worker_prefetch_multiplier",
            "worker_send_task_events",
            "bootstep Probe",
            "signal heartbeat_sent",
            "time_limit of tasks.limited",
        ):
            assert f"{name} has no effect here" in output
        assert output.count("has no effect here") == 6  # The sixth is the prelude's option.


@SLOW
def test_beat_sends_each_run_once_from_several_workers(shop, results):
    shop.write(f"""
    app.conf.beat_schedule = {{"often": {{"task": "tasks.tick", "schedule": 1.0}}}}

    @signals.before_task_publish.connect
    def sending(**_):
        note("sent", time.time())

    @app.task
    def tick():
        note("tick")
    {PING}""")
    workers = [shop.worker("--beat", "-P", "threads") for _ in range(2)]
    shop.wait_for("tick", 6, workers[0])
    times = [time for _, time in shop.notes("sent")]
    # However slow the machine, runs are due a second apart, so repeats would show as too many.
    assert len(times) <= times[-1] - times[0] + 2.5


@SLOW
def test_a_django_project_with_shared_tasks(shop):
    (shop.folder / "proj").mkdir()
    (shop.folder / "proj/__init__.py").touch()
    (shop.folder / "proj/settings.py").write_text(
        "import os\nINSTALLED_APPS = ['proj']\nCELERY_TASK_DEFAULT_QUEUE = 'site'\n"
        "DATABASES = {'default': {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'db'}}\n"
        "CELERY_BROKER_URL = os.environ['AWS_ENDPOINT_URL'].replace('http', 'sqs')\n"
    )
    (shop.folder / "proj/celery.py").write_text(
        "import os\nfrom celery import Celery\n"
        "os.environ.setdefault('DJANGO_SETTINGS_MODULE', 'proj.settings')\napp = Celery('proj')\n"
        "app.config_from_object('django.conf:settings', namespace='CELERY')\n"
        "app.autodiscover_tasks()\n"
    )
    (shop.folder / "proj/tasks.py").write_text(
        "from celery import shared_task\nfrom django.db import connection\n"
        "@shared_task\ndef query():\n    was_open = connection.connection is not None\n"
        "    connection.cursor().execute('select 1')\n"
        "    open('notes', 'a').write(f'[{int(was_open)}]\\n')\n"
    )
    shop.run("-c", "import proj.celery as c; [c.app.send_task('proj.tasks.query') for _ in 'ab']")
    assert "2 succeeded" in shop.suisha("drain", "proj", "-c", "1")
    assert shop.notes() == [[0], [0]]


@SLOW
@pytest.mark.parametrize("pool", ["processes", "threads"])
def test_sentry_and_opentelemetry_see_the_tasks(shop, pool):
    shop.write("""
        import sentry_sdk
        from opentelemetry import trace
        from opentelemetry.instrumentation.celery import CeleryInstrumentor
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

        class Spans(SpanProcessor):
            def on_end(self, span):
                note("span", span.name, span.context.trace_id)

        class Events(sentry_sdk.transport.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    error = event["exception"]["values"][-1]
                    note("sentry", error["type"], error["mechanism"]["type"])

        @signals.celeryd_init.connect
        def start_sentry(**_):
            sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Events)

        provider = TracerProvider()
        provider.add_span_processor(Spans())
        trace.set_tracer_provider(provider)
        CeleryInstrumentor().instrument()

        @app.task
        def broken():
            raise KeyError
    """)
    shop.python("broken.delay()")
    shop.drain("-P", pool)
    assert shop.notes("sentry") == [["sentry", "KeyError", "celery"]]
    [sent, ran] = shop.notes("span")
    assert (sent[1], ran[1], sent[2]) == ("apply_async/tasks.broken", "run/tasks.broken", ran[2])


@SLOW
def test_celeryd_init_sets_queues_and_concurrency_and_tasks_wait_for_worker_ready(shop, lab):
    shop.write("""
        import kombu, threading

        @signals.celeryd_init.connect
        def configure(conf, **_):
            conf.update(task_queues=[kombu.Queue("chosen")], worker_concurrency=7)

        @signals.worker_process_init.connect
        def set_up(**_):
            note("init", threading.get_ident())

        @signals.worker_ready.connect
        def ready(**_):
            time.sleep(0.5)
            note("ready")

        @app.task
        def look():
            note("task", threading.get_ident())
    """)
    assert "concurrency 7" in shop.drain("-P", "threads")
    shop.python("look.apply_async(queue='chosen')")
    shop.drain("-P", "solo")
    [_, init, ready, task] = shop.notes()
    assert (init[0], ready, task) == ("init", ["ready"], ["task", init[1]])


@SLOW
def test_beat_reads_a_crontab_in_the_apps_zone(shop, results):
    shop.write(f"""
    import datetime, zoneinfo
    from celery.schedules import crontab
    from suisha.celery import _beat

    hour = datetime.datetime.now(zoneinfo.ZoneInfo("Asia/Tokyo")).hour
    hours = f"{{(hour - 1) % 24}},{{hour}},{{(hour + 1) % 24}}"
    app.conf.timezone = "Asia/Tokyo"
    app.conf.beat_schedule = {{"local": {{"task": "tasks.ping", "schedule": crontab(hour=hours)}}}}
    advance = _beat.Beat._advance  # It begins as if it had last run two minutes ago.
    _beat.Beat._advance = lambda *a: advance(*a[:2], a[2] or time.time() // 3600 * 3600 - 120)
    {PING}""")
    assert shop.wait_for("ping", 1, shop.worker("--beat")) == [[]]


def test_threads_do_not_race_to_make_the_publishers_pool(shop):
    shop.write("""
        @signals.worker_ready.connect
        def look(**_):
            note("made", app.amqp._producer_pool is not None)
    """)
    assert shop.wait_for("made", 1, shop.worker("-P", "threads")) == [[True]]
