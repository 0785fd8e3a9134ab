"""The task protection endpoint of the ECS container agent."""

import contextlib
import http.client
import os
from urllib.parse import urlsplit

import msgspec
import typer
from msgspec import Struct

from .._core.errors import describe
from .._telemetry.logs import one_line

_TIMEOUT = 6
_ADVICE = {
    "AccessDeniedException": "Allow ecs:UpdateTaskProtection for the task's role.",
    "TASK_NOT_VALID": "Only a task of an ECS service can be protected. Leave --protect out.",
}


class Refusal(Exception):
    """The agent did not confirm the change."""

    def __init__(self, code: str, detail: str | None) -> None:
        said = one_line(f"{code}: {detail}" if detail else code).rstrip(".")
        super().__init__(f"{said}. {_ADVICE.get(code, 'It will be tried again.')}")
        self.code = code
        self.is_for_deploy = code == "DEPLOYMENT_BLOCKED"


class _Failure(Struct, rename="pascal"):
    reason: str
    detail: str | None = None


class _Error(Struct, rename="pascal"):
    code: str
    message: str | None = None


class _Reply(Struct):
    """It has one of the three. A `failure` comes with the status 200."""

    protection: dict[str, object] | None = None
    failure: _Failure | None = None
    error: _Error | None = None


class Agent:
    """It is found only through `ECS_AGENT_URI`, and is never reached through a proxy."""

    def __init__(self) -> None:
        if not (uri := os.environ.get("ECS_AGENT_URI")):
            raise typer.BadParameter(
                "ECS_AGENT_URI is not set, so there is no agent to ask for protection. ECS sets it "
                "in each container. Anywhere else, leave the flag out.",
                param_hint="--protect",
            )
        with contextlib.suppress(ValueError):
            url = urlsplit(uri)
            if url.scheme == "http" and url.hostname:
                self._address = url.hostname, url.port or 80
                self._path = f"{url.path.rstrip('/')}/task-protection/v1/state"
                return
        raise typer.BadParameter(
            f"ECS_AGENT_URI={uri!r} is not an http:// address, so the agent cannot be asked for "
            "protection. Leave that variable for ECS to set.",
            param_hint="--protect",
        )

    def protect(self, minutes: int) -> None:
        """Protects the task for that long from now, or with 0 clears its protection. It blocks."""
        expiry = {"ExpiresInMinutes": minutes} if minutes else {}
        status, body = self._put(msgspec.json.encode({"ProtectionEnabled": bool(minutes)} | expiry))
        try:
            reply = msgspec.json.decode(body, type=_Reply)
        except ValueError:
            reply = _Reply()
        if reply.failure:
            raise Refusal(reply.failure.reason, reply.failure.detail)
        if reply.error:
            raise Refusal(reply.error.code, reply.error.message)
        if status != 200 or reply.protection is None:
            raise Refusal(f"The agent answered {status}", body.decode(errors="replace").strip())

    def _put(self, body: bytes) -> tuple[int, bytes]:
        try:
            connection = http.client.HTTPConnection(*self._address, timeout=_TIMEOUT)
            with contextlib.closing(connection):
                connection.request("PUT", self._path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                return response.status, response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Refusal("The agent did not answer", describe(error)) from None
