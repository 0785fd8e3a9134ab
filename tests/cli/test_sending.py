import json

import pytest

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


def test_a_file_as_people_save_it_gives_the_same_jobs(lab, project):
    messy = "\ufeff\r\n" + CLEAN.replace("\n", " \r\n\r\n")
    for text in (CLEAN, messy.rstrip()):
        assert enqueue(project, content=text.encode()) == "Enqueued 2.\n"
    assert payloads(lab) == [{"user": 1}, {"user": 2, "note": "水\u2028"}] * 2


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (f'{CLEAN}\n{{"user": "x"}}'.encode(), 'Line 4: pay(): argument "user": Expected `int`'),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
        (b"user,note\n1,a\n", "must be JSON Lines"),
        (b'[{"user": 1}]', "Each line must be one JSON object"),
    ],
    ids=["field", "utf-16", "csv", "array"],
)
def test_a_bad_line_is_named_before_anything_is_sent(lab, project, content, complaint):
    assert complaint in enqueue(project, content=content, status=1)
    assert lab.peek("default") == []


def test_plain_messages_go_as_they_are_written(lab, project):
    (project.folder / "input").write_text('\ufeff{"a": 1}\r\n\r\n7\r\n')
    project.suisha("send", "default", "just text")
    project.suisha("send", "default", "--from", "input")
    (project.folder / "input").write_text("[1, 2]\n")
    assert "one message or many" in project.suisha("send", "default", "--from", "input", status=1)
    assert [message["Body"] for message in lab.peek("default")] == ["just text", '{"a": 1}', "7"]
