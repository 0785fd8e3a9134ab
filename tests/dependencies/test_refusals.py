"""Providers that could not run are refused, with the path to them and the reason."""

# ruff: noqa: B008

import re
from typing import Annotated

import fastapi
import pytest
from fastapi.security import OAuth2PasswordBearer

from suisha import App, ConfigError, Depends, Flow, JobFailed
from suisha.testing import harness


def hen(egg: "Annotated[int, Depends(egg)]"): ...
def egg(hen: "Annotated[int, Depends(hen)]"): ...
async def connect(): ...
def indirect(connection=Depends(connect)): ...
def of_request(request: fastapi.Request): ...
def of_header(token: Annotated[str | None, fastapi.Header()] = None): ...
def of_query(page: int = fastapi.Query(1)): ...
def of_body(name: str = fastapi.Form()): ...
def needy(page: int): ...
def by_position(connection=Depends(dict), /): ...


@pytest.mark.parametrize(
    ("marker", "words"),
    [
        (Depends(hen), "depends on hen -> egg -> hen, which is a cycle"),
        (Depends(indirect), "depends on indirect -> connect, which is async"),
        (Depends(of_request), 'of_request, which takes "request" from an HTTP request'),
        (Depends(of_header), 'takes "token" from an HTTP request'),
        (Depends(of_query), 'takes "page" from an HTTP request'),
        (Depends(of_body), 'takes "name" from an HTTP request'),
        (fastapi.Depends(OAuth2PasswordBearer("token")), "OAuth2PasswordBearer, which takes"),
        (Depends(needy), 'needs "page", which nothing supplies'),
        (Depends(by_position), 'cannot take its dependency "connection" by name'),
        (Depends(), 'has Depends() for "value", whose annotation is no class'),
        (fastapi.Depends(7), "cannot be called"),
        (fastapi.Depends(dict, scope="lifespan"), "Open it in @app.lifespan"),
    ],
)
def test_at_declaration(local, marker, words):
    def handler(body: str, value=marker): ...

    for who, declare in [("Job", local.job), ("Consumer", local.consumer("orders"))]:
        with pytest.raises(ConfigError, match=f'^{who} "handler" .*{re.escape(words)}'):
            declare(handler)


def test_names_that_are_defined_later_are_checked_when_the_app_loads(local):
    names = {"app": local, "Annotated": Annotated, "Depends": Depends}
    source = """from __future__ import annotations
@app.job(cron="0 * * * *")
def early(value: Annotated[int, Depends(later)], other: OnlyForCheckers = Depends(dict)):
    return value
"""
    exec(source, names)
    with pytest.raises(ConfigError, match="name 'later' is not defined"):
        local._registry.load()
    names["later"] = lambda: 7
    with harness(local) as h:
        handle = names["early"].enqueue()
        h.run()
        assert handle.result() == 7


def test_a_workflows_own_function_takes_none(local):
    with pytest.raises(ConfigError, match=r'Workflow "publish" has Depends on "db".*every wake'):

        @local.workflow
        def publish(flow: Flow, db=Depends(dict)): ...


def test_a_step_with_such_a_provider_fails_its_workflow_at_once(local):
    workflow = local.workflow(name="flow")(lambda flow: flow.step("first", indirect))
    with harness(local) as h:
        handle = workflow.enqueue()
        assert h.run(raises=False).retrying == 0
        with pytest.raises(JobFailed, match=r"first.*depends on connect, which is async"):
            handle.result()


def test_a_value_in_place_of_a_provider():
    with pytest.raises(ConfigError, match="without calling it"):
        Depends({})
    with pytest.raises(ConfigError, match="The override of connect is 7"):
        harness(App(), overrides={connect: 7})
    with pytest.raises(ConfigError, match="a dict whose keys are providers"):
        harness(App(), overrides={"connect": connect})
