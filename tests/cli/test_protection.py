"""`--protect`, against a stand-in for the ECS agent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import typer

from suisha import App
from suisha._cli.ecs_agent import Agent
from suisha._cli.health import Fleet
from suisha._cli.protection import Protection
from suisha._telemetry.vitals import Vitals
from tests.support import depth, free_port, logged, on_io, wait_for

ON, OFF = {"ProtectionEnabled": True, "ExpiresInMinutes": 720}, {"ProtectionEnabled": False}
BLOCKED = 200, {"failure": {"Arn": "task", "Detail": None, "Reason": "DEPLOYMENT_BLOCKED"}}
DENIED = 400, {"requestID": "1", "error": {"Code": "AccessDeniedException", "Message": "No."}}
STANDALONE = 200, {"failure": {"Arn": "task", "Detail": None, "Reason": "TASK_NOT_VALID"}}
JOBS = """
    @app.job
    async def job(name: str):
        note("began", name)
        while not os.path.exists(name):
            await asyncio.sleep(0.02)
        note("ended", name)
"""


@pytest.fixture
def agent(monkeypatch):
    """`calls` has each request's body. `refusal` is the answer to any request for protection."""

    class Handler(BaseHTTPRequestHandler):
        def do_PUT(self):
            assert self.path == "/api/container/task-protection/v1/state"
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            granted = {"ProtectionEnabled": asked["ProtectionEnabled"], "TaskArn": "task"}
            refusal = asked["ProtectionEnabled"] and server.refusal
            status, reply = refusal or (200, {"protection": granted})
            server.calls.append(asked)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.refusal = [], None
        monkeypatch.setenv("ECS_AGENT_URI", f"http://127.0.0.1:{server.server_port}/api/container")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class Task:
    """A protected task, on a clock that moves a second at a time."""

    def __init__(self):
        self.now = self.running = self.finishes = 0
        self.protection = Protection(Agent(), self._look, self._finish, lambda: self.now)

    def spend(self, seconds, *, running):
        self.running = running
        for _ in range(seconds):
            on_io(self.protection.step())
            self.now += 1

    def _look(self):
        each = [{"suisha_running": count} for count in (0, self.running)]
        return Fleet([Vitals(0, True, False, "", {}, gauges) for gauges in each], {})

    def _finish(self):
        self.finishes += 1


def test_a_stream_of_jobs_costs_a_call_a_minute_and_an_idle_task_none(agent):
    task = Task()
    task.spend(100, running=0)
    assert agent.calls == [OFF]
    for _ in range(30):
        task.spend(1, running=1)
        task.spend(4, running=0)
    assert agent.calls == [OFF, ON, ON, ON]
    task.spend(200, running=0)
    task.protection.close()
    assert (agent.calls, task.finishes) == ([OFF, ON, ON, ON, OFF], 0)


def test_a_renewal_that_a_deploy_blocks_ends_the_work_and_keeps_the_protection(agent):
    task = Task()
    task.spend(30, running=1)
    agent.refusal = BLOCKED
    task.spend(300, running=1)
    assert (task.finishes, OFF in agent.calls) == (1, False)
    task.protection.close()
    assert agent.calls[-1] == OFF


@pytest.mark.parametrize(
    ("refusal", "advice"),
    [
        (DENIED, "Allow ecs:UpdateTaskProtection"),
        (STANDALONE, "Only a task of an ECS service"),
        ((429, "Too many requests"), "answered 429"),
        ((200, {}), "answered 200"),
    ],
)
def test_any_other_refusal_is_logged_once_and_tried_again(agent, caplog, refusal, advice):
    task, agent.refusal = Task(), refusal
    task.spend(300, running=1)
    [error] = logged(caplog, "could not be set")
    assert advice in error
    assert (len(agent.calls) < 12, task.finishes) == (True, 0)
    agent.refusal = None
    task.spend(60, running=1)
    assert logged(caplog, "works again")


def test_an_agent_that_is_down_stops_nothing(monkeypatch, caplog):
    monkeypatch.setenv("ECS_AGENT_URI", f"http://127.0.0.1:{free_port()}")
    task = Task()
    task.spend(10, running=1)
    task.protection.close()
    assert (len(logged(caplog, "did not answer")), task.finishes) == (1, 0)


@pytest.mark.parametrize("uri", ["", "127.0.0.1", "http://", "http://127.0.0.1:port"])
def test_without_the_agents_address_it_guesses_none(monkeypatch, uri):
    monkeypatch.setenv("ECS_AGENT_URI", uri)
    with pytest.raises(typer.BadParameter, match="ECS_AGENT_URI"):
        Agent()


@pytest.fixture
def sender(project, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    project.write(JOBS)
    return App()


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_one_process_speaks_for_the_task_and_clears_it_at_exit(agent, project, sender, processes):
    worker = project.worker("--protect", "--processes", processes, "-c", 1)
    wait_for(lambda: worker.output().count("Queue ") == processes and agent.calls)
    sender.remote("job").enqueue(name="long")
    wait_for(lambda: ON in agent.calls)
    worker.terminate()
    wait_for(lambda: "topping within" in worker.output())
    assert OFF not in agent.calls[1:]
    (project.folder / "long").touch()
    assert worker.wait(60) == 0
    assert (agent.calls[:2], agent.calls[-1], agent.calls.count(OFF)) == ([OFF, ON], OFF, 2)


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 2])
def test_for_a_deploy_it_finishes_past_its_grace_and_takes_no_more(
    agent, project, sender, processes
):
    agent.refusal = BLOCKED
    worker = project.worker("--protect", "--processes", processes, "--grace", 2)
    wait_for(lambda: worker.output().count("Queue ") == processes)
    sender.remote("job").enqueue(name="long")
    wait_for(lambda: agent.calls.count(ON) >= 2)
    sender.remote("job").enqueue(name="next")
    wait_for(lambda: agent.calls.count(ON) >= 3)  # The tries are seconds apart.
    (project.folder / "long").touch()
    assert worker.wait(60) == 0
    assert (project.notes(), depth(sender)) == ([["began", "long"], ["ended", "long"]], 1)
    assert worker.output().count("waiting to deploy") == 1


@pytest.mark.slow
def test_a_signal_still_hurries_a_supervisor_that_is_finishing(agent, project, sender):
    agent.refusal = BLOCKED
    sender.remote("job").enqueue(name="endless")
    worker = project.worker("--protect", "--max-jobs", 100, "--grace", 2)
    wait_for(lambda: agent.calls.count(ON) >= 2)
    worker.terminate()
    assert (worker.wait(60), depth(sender)) == (0, 1)
