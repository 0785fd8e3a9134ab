"""The views that answer an operator's questions."""

import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy
from playwright.sync_api import expect

import suisha.sqlalchemy
from suisha import App, Breaker, Limit, Reject, Retry, Signal
from tests.celery_apps.conftest import shop  # noqa: F401
from tests.support import wait_for, working
from tests.web.browser.support import button, has_status, press, shows

pytestmark = pytest.mark.slow

ONCE = Retry(attempts=1)
approved = Signal("approved", bool)


def test_a_workflow_is_retried_from_its_failed_child_and_signalled(lab, redis, serve, browse):
    app, blank, read = App(), {3}, []

    @app.job
    def read_page(number: int):
        if number in blank:
            raise Reject(f"page {number} is blank")
        read.append(number)

    @app.workflow
    def publish(flow):
        count = flow.step("split", lambda: 5)
        flow.map("read", (read_page.prepare(n) for n in range(count)))
        return flow.wait("review", approved)

    with working(app):
        handle = publish.enqueue()
        page = browse(f"{serve(app).url}/workflows")
        page.locator(".jobs li", has_text="failed").get_by_role("link").click()
        expect(page.locator(".steps .badge")).to_have_text(["success", "failed"])
        shows(page, "5 of 5 ended, 1 failed", 'from step "read"')
        page.get_by_role("link", name="read_page #3").click()
        shows(page, "page 3 is blank", "cannot be retried alone")
        page.get_by_role("link", name=handle.id).click()
        blank.clear()
        press(page, "Retry from the failure")
        press(page, "Retry 1 job")
        shows(page, 'Step "review" waits for the signal "approved".')
        page.get_by_label("The value of").fill("true")
        press(page, "Send the signal")
        has_status(page, "success")
        page.get_by_role("link", name="See the workflow").click()
        expect(page.locator(".jobs li")).to_have_count(5)
        assert (handle.result(), sorted(read)) == (True, [0, 1, 2, 3, 4])
        second = publish.enqueue()
        wait_for(second.status)
        page.goto(page.url.replace(f"?parent={handle.id}", f"/{second.id}"))
        shows(page, "Send the signal")
        press(page, "Cancel")
        shows(page, "What its steps have done is not undone.")
        press(page, "Cancel 1 job")
        has_status(page, "cancelled")


def test_what_got_slow_after_the_deploy_comes_first(local, clock, serve, browse):
    seconds = {"export": 0}
    jobs = [
        local.job(name="export")(lambda: time.sleep(seconds["export"])),
        local.job(name="archive")(lambda: time.sleep(0.6)),
    ]
    local.enqueue_many(job.prepare() for job in jobs)
    local.drain()
    clock.skip(600)
    with working(local):
        wait_for(local.admin.workers)
        clock.skip(120)
        seconds["export"] = 0.3
        handles = local.enqueue_many(job.prepare() for job in jobs)
        wait_for(lambda: all(each.status() == "success" for each in handles))
        page = browse(f"{serve(local).url}/figures")
        page.get_by_role("link", name="Since the deploy").click()
        expect(page.locator("tbody th")).to_have_text(["export", "archive"])
        expect(page.locator("#name-export")).to_contain_text("slower")
        page.get_by_role("link", name="Run, 95th").click()
        expect(page.locator("tbody th")).to_have_text(["archive", "export"])


def test_errors_are_grouped_across_jobs_and_a_group_is_retried(local, serve, browse):
    def fail(status: int, order: int):
        raise ConnectionError(f"HTTP {status} for order {order}")

    charge, refund = (local.job(name=name, retry=ONCE)(fail) for name in ("charge", "refund"))
    busy = [charge.enqueue(503, 1001), charge.enqueue(503, 1002), refund.enqueue(503, 1003)]
    other = refund.enqueue(404, 1004)
    local.drain()
    page = browse(serve(local).url)
    page.get_by_role("link", name="3 failures of charge and refund").click()
    expect(page.locator(".kind figcaption b")).to_have_text(["3", "1"])
    page.get_by_role("link", name="Retry the failed jobs").first.click()
    press(page, "Retry 3 jobs")
    expect(page.get_by_role("status")).to_have_text("3 jobs retried.")
    assert [each.status() for each in (*busy, other)] == ["queued"] * 3 + ["failed"]


def test_each_waiting_job_and_queue_names_its_cause(local, serve, browse):
    def fail():
        raise ConnectionError

    slow, go = Retry(delay=600, jitter=0), threading.Event()
    limited = local.job(name="limited", queue="a", limit=Limit(rate="1/h", name="sms"))(lambda: 0)
    broken = local.job(
        name="broken", queue="b", retry=slow, breaker=Breaker(failures=1, cool=600, name="crm")
    )(fail)
    ordered = local.job(name="ordered", queue="c.fifo", retry=slow)(fail).using(group="shop")
    paused, alone = (local.job(name=name, queue=name)(lambda: go.wait(90)) for name in ("d", "e"))
    local.admin.pause("d", duration=3600)
    url = serve(local).url
    with working(local, queues=["a", "b", "c.fifo", "d"]):
        firsts = [job.enqueue() for job in (limited, broken, ordered)]
        wait_for(lambda: [each.status() for each in firsts] == ["success", "retrying", "retrying"])
        causes = {
            limited: 'The limit "sms" is used up',
            broken: 'The breaker "crm" is open',
            ordered: "waits behind ordered, which has failed",
            paused: 'Queue "d" is paused. It resumes in',
            alone: 'No worker serves queue "e".',
        }
        handles = {job.enqueue(): words for job, words in causes.items()}
        page = browse(f"{url}/queues")
        shows(page, *list(causes.values())[:4], "no worker", "not draining")
        for handle, words in handles.items():
            page.goto(f"{url}/jobs/{handle.id}")
            expect(page.get_by_role("region", name="Why it is waiting")).to_contain_text(words)


def test_a_killed_worker_stays_listed_with_what_it_was_running(lab, redis, project, serve, browse):
    project.write("app.job(name='import_all')(lambda: time.sleep(600))")
    app = App()
    handle, worker = app.remote("import_all").enqueue(), project.worker()
    page = browse(f"{serve(app).url}/workers")
    expect(page.locator("#workers")).to_contain_text("import_all")
    worker.send_signal(signal.SIGKILL)
    expect(page.locator("#lost")).to_contain_text(f"process {worker.pid} lost")
    shows(page, "No worker is running")
    page.get_by_role("link", name="import_all").click()
    assert page.url.endswith(handle.id)
    shows(page, "was lost with its worker")


def test_schedules_say_when_flag_a_missed_tick_and_run_once(local, clock, serve, browse):
    soon = datetime.now(UTC) + timedelta(hours=46)
    job = local.job(name="yearly", cron=f"{soon.minute} {soon.hour} {soon.day} {soon.month} *")(
        lambda: 0
    )
    local.admin.schedule("often", job.prepare(), every=600)
    local.drain()
    page = browse(f"{serve(local).url}/schedules")
    expect(page.locator("#schedule-yearly")).to_contain_text("in 46 h")
    button(page, "Run now often").dblclick()
    expect(page.get_by_role("status")).to_have_text("often is enqueued.")
    page.mouse.move(0, 0)
    assert local.drain().success == 1
    expect(page.locator("#schedule-often .runs .badge")).to_have_text("success")
    clock.skip(47 * 3600)
    for name in ("yearly", "often"):
        expect(page.locator(f"#schedule-{name}")).to_contain_text("It missed its tick")
    press(page, "Pause often")
    expect(page.locator("#schedule-often")).not_to_contain_text("It missed its tick")


def test_the_outbox_shows_its_count_and_the_rows_that_sqs_refuses(
    app, lab, serve, browse, tmp_path
):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(app, engine, metadata=sqlalchemy.MetaData()).create(engine)
    lab.create("small", MaximumMessageSize=1024)
    with engine.begin() as connection:
        app.queue("small").send("a" * 2000, transaction=connection)
    page = browse(serve(app).url)
    page.get_by_role("link", name="SQS refuses 1.").click()
    shows(page, "Waiting1", "Refused by SQS1", "row 1, to small", "suisha outbox drop")


def test_a_celery_task_looks_like_any_job(shop, redis, serve, browse):  # noqa: F811
    shop.write("""
        @app.task(name="shop.charge")
        def charge(order):
            if not os.path.exists("go"):
                raise KeyError(order)
    """)
    worker, [id] = shop.worker(), shop.python("print(json.dumps([charge.delay(4711).id]))")
    web = shop.start(
        "-m", "suisha", "web", "--app", "tasks:app", "--port", 0, "--token", "open-sesame"
    )
    url = wait_for(lambda: web.output().partition("is at ")[2].strip(), explain=web.output)
    page = browse(f"{url}errors")
    shows(page, "KeyError: 4711", "shop.charge")
    page.get_by_role("link", name="See the latest").click()
    assert page.url.endswith(id), worker.output()
    shows(page, "4711", "raise KeyError(order)")
    shop.tell()
    press(page, "Retry")
    has_status(page, "success")
    page.get_by_role("link", name="By name").click()
    expect(page.locator("tbody tr")).to_contain_text("50%")
