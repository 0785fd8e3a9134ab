import json
import shlex
import shutil

import boto3
import pytest

from suisha import App, EnqueueError
from suisha._wire import lines
from tests.support import ROOT, depth

APP = """
    from decimal import Decimal

    @app.job
    def pay(user: int, note: str = "", amount: Decimal = Decimal(0), tags: list[str] = []): ...
"""
CLEAN = '{"user": 1}\n{"user": 2, "note": "水\u2028"}\n'


def payloads(lab):
    return [json.loads(json.loads(message["Body"])["payload"]) for message in lab.peek("default")]


def enqueue(project, *arguments, content=None, **options):
    project.write(APP)
    if content is not None:
        (project.folder / "input").write_bytes(content)
        arguments = ("--from", "input")
    return project.suisha("enqueue", "pay", *arguments, "--app", "jobs:app", **options)


def test_values_are_typed_by_the_signature(lab, project):
    enqueue(project, "user=7", "note=007", "amount=0.10", 'tags=["a=b"]')
    assert payloads(lab) == [{"user": 7, "note": "007", "amount": "0.10", "tags": ["a=b"]}]
    assert 'argument "user": Expected `int`' in enqueue(project, "user=ann", status=1)


@pytest.mark.slow
def test_a_file_as_people_save_it_gives_the_same_jobs(lab, project):
    messy = "\ufeff\r\n" + CLEAN.replace("\n", " \r\n\r\n")
    joined = "".join(f"\ufeff{line}\r" for line in CLEAN.split("\n"))
    for text in (CLEAN, messy.rstrip(), joined):
        assert enqueue(project, content=text.encode()) == "Enqueued 2.\n"
    assert payloads(lab) == [{"user": 1}, {"user": 2, "note": "水\u2028"}] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (f'{CLEAN}\n{{"user": "x"}}'.encode(), 'Line 4: pay(): argument "user": Expected `int`'),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
        (b"user,note\n1,a\nx,b\n", 'Row 3, column "user": "x" does not fit'),
        (b'[{"user": 1}, 2]', "Item 2: It must be one JSON object"),
        (b'{"user": 1}\r\n' * 9000 + b"\r\n" * 90_000 + b"{", "Line 99001: "),
        (b'{"user": 1}\n' * 9000 + b'{"note": "\xe9"}', "Line 9001 is not UTF-8"),
    ],
    ids=["field", "utf-16", "csv", "array", "far down", "latin-1"],
)
def test_a_bad_line_is_named_before_anything_is_sent(lab, project, content, complaint):
    assert complaint in enqueue(project, content=content, status=1)
    assert lab.peek("default") == []


@pytest.mark.slow
def test_plain_messages_go_as_they_are_written(lab, project):
    (project.folder / "input").write_text('\ufeff{"a": 1}\r\n\r\n7\r\n')
    project.suisha("send", "default", "just text")
    project.suisha("send", "default", "--from", "input")
    (project.folder / "input").write_text("[1, 2]\n")
    assert "one message or many" in project.suisha("send", "default", "--from", "input", status=1)
    assert [message["Body"] for message in lab.peek("default")] == ["just text", '{"a": 1}', "7"]


MEASURED = """
    import atexit, resource

    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
    atexit.register(lambda: note(peak()))
"""
COMMANDS = pytest.mark.parametrize(
    "command",
    [("enqueue", "pay"), ("send", "default"), ("dead", "import", "default")],
    ids=" ".join,
)


def piped(project, producer, *command, status=0):
    """What the command prints for what the shell command feeds it, and its peak in MiB."""
    project.write(APP + MEASURED)
    shell = ["sh", "-c", f'{producer} | "$@"', "sh"]
    output = project.suisha(*command, "--from=-", "--app=jobs:app", before=shell, status=status)
    return output, project.notes()[-1][0]


@pytest.mark.slow
@COMMANDS
def test_blank_lines_take_no_memory(lab, project, command):
    output, peak = piped(project, "head -c 200000000 /dev/zero | tr '\\0' '\\n'", *command)
    assert output.endswith(" 0.\n") is True, (output, peak)
    assert peak < 150, (output, peak)


@pytest.mark.slow
@COMMANDS
def test_a_line_without_end_is_refused_at_the_limit(lab, project, command):
    output, peak = piped(project, "(echo; echo; cat /dev/zero)", *command, status=1)
    assert "Line 3 is longer than the limit of 8,388,608 characters" in output
    assert peak < 150


@pytest.mark.slow
@pytest.mark.parametrize("command", [("enqueue", "pay"), ("send", "default")], ids=" ".join)
def test_memory_does_not_grow_with_the_lines(project, command, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    line = shlex.quote(json.dumps({"user": 1, "note": "x" * 100_000}))
    peaks = [piped(project, f"yes {line} | head -{n}", *command)[1] for n in (300, 1000)]
    assert depth(App()) == 1300
    assert peaks[1] - peaks[0] < 40


@pytest.mark.slow
@pytest.mark.parametrize(
    "shape",
    [
        "(echo user,note; yes 1,{note} | head -{n})",
        """(echo [; yes '{{"user":1,"note":"{note}"}},' | head -{n}; echo '{{"user":1}}]') | tr -d '\\n'""",  # noqa: E501
    ],
    ids=["csv", "an array on one line"],
)
def test_memory_does_not_grow_with_the_rows_or_the_items(project, shape, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    producers = [shape.format(note="x" * 100_000, n=n) for n in (300, 1000)]
    peaks = [piped(project, producer, "enqueue", "pay")[1] for producer in producers]
    assert depth(App()) >= 1300
    assert peaks[1] - peaks[0] < 40


@pytest.mark.slow
def test_the_sample_spreadsheet_runs_as_its_docstring_says(lab, project):
    shutil.copytree(ROOT / "examples" / "invoices", project.folder, dirs_exist_ok=True)
    command = "enqueue", "send_invoice", "--from", "invoices.csv", "--app", "jobs:app"
    assert project.suisha(*command) == "Enqueued 3.\n"
    assert "Müller, Jörg (1002) owes 1250.00 by 2026-02-15" in project.suisha("drain", "jobs:app")


@pytest.mark.slow
def test_a_line_may_be_longer_than_its_message_and_large_ones_go_through_s3(moto, project):
    boto3.client("sqs").create_queue(QueueName="default")
    (s3 := boto3.client("s3")).create_bucket(Bucket="large")
    escaped = json.dumps({"user": 1, "note": "é" * 400_000})
    assert enqueue(project, content=escaped.encode()) == "Enqueued 1.\n"
    large = json.dumps({"user": 1, "note": "x" * 9_000_000}).encode()
    assert enqueue(project, content=large, SUISHA_LARGE_PAYLOADS="s3://large") == "Enqueued 1.\n"
    [stored] = s3.list_objects_v2(Bucket="large")["Contents"]
    assert stored["Size"] > 9_000_000


def test_a_send_that_stops_part_way_counts_the_whole_file_and_names_the_line(lab):
    queue = App().queue("default")

    def send_many(bodies):
        queue.send_many(bodies)
        lab.set(denied=["SendMessage"])

    with pytest.raises(EnqueueError, match=r"10,000 sent and 0 uncertain. Line 10002 is") as caught:
        lines.parsed(["", *map(str, range(10_005))], str).send(send_many)
    assert (caught.value.sent, lab.ledger("default")["sent"]) == (list(range(10_000)), 10_000)


def test_a_full_temporary_folder_is_named_before_anything_is_sent(lab, project):
    line = shlex.quote(json.dumps("x" * 10_000))
    producer = f"ulimit -f 1000; yes {line} | head -1000"
    assert "Set TMPDIR" in piped(project, producer, "send", "default", status=1)[0]
    assert lab.peek("default") == []
