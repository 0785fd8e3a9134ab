"""With keys, no secret is readable where Suisha keeps it, and no message is lost to a wrong key."""

import json
import re

import boto3
import pytest
import sqlalchemy
from cryptography.fernet import Fernet

import suisha.sqlalchemy
from suisha import App, ConfigError, Retry, Signal, StepFailed, SuishaError, current
from suisha.testing import harness
from tests.support import depth, logged, put, take

OLD, NEW = Fernet.generate_key().decode(), Fernet.generate_key().decode()
SECRET = "s3cr3t"
answer = Signal("answer", str)


def declare(app):
    @app.job(retry=Retry(attempts=2, delay=0))
    def echo(text: str, fails: bool = False) -> str:
        current().progress(0.5, text)
        if fails:
            raise ValueError(text)
        return text + current().headers.get("more", "")

    @app.workflow(retry=Retry(attempts=1))
    def flow(flow, text: str):
        first = flow.step("step", lambda: text)
        try:
            flow.call("fails", echo.prepare(text, True))
        except StepFailed:
            return [first, flow.call("call", echo.prepare(text)), flow.wait("wait", answer)]

    app.consumer("plain", name="plain")(lambda body: None)
    return echo, flow


def all_of(store, request, folder):
    """Returns every byte that the store holds."""
    if store == "redis":
        client = request.getfixturevalue("redis").client
        client.config_set("rdbcompression", "no")
        client.save()
        with open(f"{client.config_get('dir')['dir']}/dump.rdb", "rb") as file:
            return file.read()
    if store == "postgres":
        ask = request.getfixturevalue("postgres").ask
        tables = ask("SELECT tablename FROM pg_tables WHERE schemaname = 'suisha_store'")
        return repr([ask(f"SELECT * FROM suisha_store.{name}") for (name,) in tables]).encode()
    return b"".join(path.read_bytes() for path in (folder / "store").glob("*.sqlite3*"))


@pytest.mark.parametrize(
    "store", ["sqlite", "redis", pytest.param("postgres", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("keys", [[NEW], []], ids=["encrypted", "plain"])
def test_no_secret_can_be_found(lab, request, tmp_path, store, keys):
    url = f"local:{tmp_path}/store" if store == "sqlite" else request.getfixturevalue(store).url
    lab.create("plain")
    app = App(store=url, encrypt=keys)
    echo, flow = declare(app)
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(app, engine).create(engine)
    with engine.begin() as connection:
        done = echo.using(transaction=connection, headers={"more": SECRET}).enqueue(SECRET)
        outbox = repr(connection.execute(sqlalchemy.text("SELECT * FROM suisha_outbox")).all())
    failed, waiting = echo.enqueue(SECRET, True), flow.enqueue(SECRET)
    waiting.signal(answer, SECRET)
    echo.using(unique="key", debounce=600).enqueue(SECRET)
    app.admin.schedule("daily", echo.prepare(SECRET), every=86_400)
    app.flush()
    queued = repr(lab.peek("default"))
    app.queue("plain").send(SECRET)
    app.drain()
    places = outbox, queued, repr(lab.peek("default-dead")), repr(all_of(store, request, tmp_path))
    assert [SECRET in each for each in places] == [not keys] * 4
    assert (done.result(), waiting.result()) == (SECRET * 2, [SECRET] * 3)
    record = app.admin.job(failed.id)
    assert (record.arguments["text"], record.error) == (SECRET, f"ValueError: {SECRET}")
    assert SECRET in record.attempts[0].traceback
    [letter] = app.admin.dead("default").list(ids=[failed.id], error=SECRET).letters
    assert SECRET in json.loads(letter.body)["payload"]
    assert (SECRET in "".join(app.admin.dead("default").export()[0])) is not bool(keys)
    app.admin.retry(failed.id)
    assert (SECRET in repr(lab.peek("default"))) is not bool(keys)
    engine.dispose()


@pytest.mark.slow
def test_a_large_payload_is_encrypted_in_s3(moto, sqs):
    s3 = boto3.Session().client("s3")
    s3.create_bucket(Bucket="bodies")
    for name in ("default", "plain"):
        sqs().create_queue(QueueName=name)
    app = App(large_payloads="s3://bodies", encrypt=[NEW], store="local")
    handle = app.job(name="size")(lambda text: len(text)).enqueue(SECRET * 200_000)
    [found] = s3.list_objects_v2(Bucket="bodies")["Contents"]
    assert SECRET.encode() not in s3.get_object(Bucket="bodies", Key=found["Key"])["Body"].read()
    app.drain()
    assert handle.result() == 1_200_000


def test_it_works_in_the_harness_and_on_a_fifo_queue():
    app = App(broker="sqs", encrypt=[NEW])
    echo, _ = declare(app)
    with harness(app) as h:
        echo.using(queue="q.fifo", group="g").enqueue(SECRET, True)
        assert h.enqueued(echo) == [{"text": SECRET, "fails": True}]
        h.run(raises=False)
        assert h.dead()[0].error == f"ValueError: {SECRET}"


@pytest.mark.slow
def test_it_works_in_a_child_process(project):
    project.write("""
        @app.job(executor="process")
        def echo(text: str) -> str:
            return text + current().headers["more"]

        if __name__ == "__main__":
            handle = echo.using(headers={"more": "!"}).enqueue("secret")
            app.drain()
            print(handle.result())
    """)
    key = project.suisha("keygen").strip()
    assert project.run("jobs.py", SUISHA_BROKER="local", SUISHA_ENCRYPT=key).endswith("secret!\n")


@pytest.fixture
def with_keys(tmp_path, clock):
    def make(*keys):
        app = App(broker=f"local:{tmp_path}/broker", encrypt=keys)
        app._wiring.clock = clock.clock
        return app, *declare(app)

    return make


@pytest.mark.parametrize("keys", [(), (OLD,)], ids=["no key", "another key"])
def test_a_message_with_an_unknown_key_waits(with_keys, clock, caplog, keys):
    (right, echo, _), (wrong, its_echo, _) = with_keys(NEW, OLD), with_keys(*keys)
    handle = echo.enqueue(SECRET)
    right.flush()
    wrong.drain()
    assert logged(caplog, "which this process does not have")
    clock.skip(6)
    right.drain()
    assert (handle.result(), wrong.admin.job(handle.id).arguments) == (SECRET, None)
    with pytest.raises(SuishaError, match="encrypted with a key"):
        its_echo.handle(handle.id).result()
    plain = its_echo.enqueue("older")
    right.drain()
    assert echo.handle(plain.id).result() == "older"


def test_a_delayed_job_that_died_for_lack_of_a_key_is_not_redriven_early(with_keys, clock):
    (right, echo, _), (wrong, _, _) = with_keys(NEW), with_keys(OLD)
    handle = echo.using(delay=86_400).enqueue(SECRET)
    for _ in range(2):
        clock.skip(3601)
        wrong.drain()
    assert right.admin.dead("default").redrive().count == 1
    assert right.drain().success == 0
    clock.skip(86_400)
    right.drain()
    assert handle.result() == SECRET


def test_a_workflow_whose_messages_died_for_lack_of_a_key_is_redriven(with_keys, clock):
    (right, _, flow), (wrong, _, _) = with_keys(NEW), with_keys(OLD)
    handle = flow.enqueue(SECRET)
    handle.signal(answer, "yes")
    for _ in range(5):  # Its start, and then each of its two jobs and the wake-up after it.
        for seconds in (0, 3601):
            clock.skip(seconds)
            wrong.drain()
        assert right.admin.dead("default").redrive().refused == 0
        right.drain(max_messages=1)
    right.drain()
    assert handle.result(timeout=10) == [SECRET, SECRET, "yes"]


@pytest.mark.parametrize(
    "tamper",
    [
        lambda body: re.sub("(gAAAA.{40})(.)", lambda m: m[1] + "AB"[m[2] == "A"], body),
        lambda body: body.replace('"type":"echo"', '"type":"flow"'),
        lambda body: re.sub(
            '"enc1:[^"]*"',
            json.dumps(json.dumps({"type": "echo", "payload": "{}"})).replace("\\", "\\\\"),
            body,
        ),
    ],
    ids=["changed", "moved to another job", "replaced by plain text"],
)
def test_a_message_that_was_tampered_with_is_dead_lettered(with_keys, tamper):
    app, echo, _ = with_keys(NEW)
    echo.enqueue(SECRET)
    put(app, "default", tamper(take(app, "default", 1)[0].body))
    assert (app.drain().failed, depth(app, "default-dead")) == (1, 1)
    assert "cannot be trusted" in app.admin.dead("default").list().letters[0].error


@pytest.mark.parametrize(
    "store", ["sqlite", "redis", pytest.param("postgres", marks=pytest.mark.slow)]
)
def test_after_reencrypt_the_old_key_can_go(with_keys, clock, request, store):
    store == "sqlite" or request.getfixturevalue(store)
    old, echo, flow = with_keys(OLD)
    id = flow.enqueue(SECRET).id
    old.admin.schedule("hourly", echo.prepare(SECRET), every=3600)
    old.drain()
    with pytest.raises(SuishaError, match="keep the old keys"):
        with_keys(NEW)[0].admin.reencrypt()
    assert with_keys(NEW, OLD)[0].admin.reencrypt() == 2
    new, _, flow = with_keys(NEW)
    assert new.admin.job(id).arguments == {"text": SECRET}
    flow.handle(id).signal(answer, "yes")
    clock.skip(3601)
    assert new.drain().success == 2
    assert flow.handle(id).result() == [SECRET, SECRET, "yes"]


def test_a_malformed_key_is_refused_and_not_shown(monkeypatch):
    for keys, words in [(NEW, "takes a list"), ([NEW, OLD[:-2]], "Key 2 of encrypt is not a key")]:
        with pytest.raises(ConfigError, match=words) as raised:
            App(encrypt=keys)
        assert OLD[:20] not in str(raised.value)
    monkeypatch.setenv("SUISHA_ENCRYPT", f" {NEW} , ")
    with pytest.raises(ConfigError, match="Key 2 of SUISHA_ENCRYPT"):
        App(broker="local").admin.counts()


def test_what_others_read_stays_plain_and_the_doctor_says_so(with_keys):
    app, _, _ = with_keys(NEW)
    app.remote("far", queue="theirs").enqueue(text=SECRET)
    assert SECRET in take(app, "theirs", 1)[0].body
    [finding] = [each for each in app.admin.doctor() if each.subject == "encryption"]
    assert "Remote jobs" in finding.text


def test_reencrypt_seals_what_was_stored_before_there_was_a_key(with_keys, clock):
    plain, echo, flow = with_keys()
    id = flow.enqueue(SECRET).id
    plain.admin.schedule("hourly", echo.prepare(f"{SECRET} enc1:deadbeef:a"), every=3600)
    plain.drain()
    app, _, flow = with_keys(NEW)
    assert (app.admin.reencrypt(), app.admin.reencrypt()) == (2, 2)
    flow.handle(id).signal(answer, "yes")
    app.admin.run_schedule("hourly")
    bodies = [each.body for each in take(app, "default", 2)]
    assert [SECRET in body for body in bodies] == [False, False]
    put(app, "default", *bodies)
    assert app.drain().success == 2
    assert flow.handle(id).result() == [SECRET, SECRET, "yes"]
