"""A workflow's page, and its part of the API."""

import re

from suisha import Signal

answer = Signal("answer", dict[str, bool])


def test_a_workflow_shows_its_steps_and_takes_a_signal_once(local, serve):
    names = ["<b>first</b>", "second"]
    handle = local.workflow(name="w")(lambda flow: [flow.wait(n, answer) for n in names]).enqueue()
    local.drain()
    site, route = serve(local), f"/api/workflows/{handle.id}"
    page = site.get(f"/jobs/{handle.id}").text
    assert "&lt;b&gt;first&lt;/b&gt;" in page
    assert "<b>first" not in page
    form = {"name": "answer", "key": re.search('name="key" value="(\\w+)"', page)[1]}
    for value, status in [("yes", 400), ("7", 400), ('{"a": true}', 200), ('{"a": true}', 200)]:
        assert (
            site.post(f"/signals/{handle.id}", data=form | {"value": value}).status_code == status
        )
    local.drain()
    assert [step["status"] for step in site.get(f"{route}/steps").json()] == [
        "success",
        "scheduled",
    ]
    sent = {"name": "answer", "value": {"b": False}}
    assert serve(local, read_only=True).post(f"{route}/signal", json=sent).status_code == 403
    assert site.post(f"{route}/signal", json=sent).status_code == 200
    local.drain()
    assert handle.result() == [{"a": True}, {"b": False}]
