import re

import pytest
import requests
from starlette.responses import RedirectResponse

from suisha import App, ConfigError
from suisha.web import Basic, Token, dashboard
from tests.support import logged, wait_for

JSON = {"content-type": "application/json"}


def routes(app):
    for route in dashboard(app, auth=Token("t")).routes:
        path = route.path.replace("{name}", "dashboard.css").replace("{queue}", "default")
        yield min(route.methods), re.sub(r"\{.*?\}", "delete", path)


@pytest.mark.parametrize(
    ("auth", "status"),
    [(Token("other"), 401), (Basic("ann", "pw"), 401), (lambda request: request.json, 403)],
    ids=["token", "basic", "a callback that gives a truthy object"],
)
def test_every_route_refuses_a_stranger(local, serve, auth, status):
    site = serve(local, auth=auth)
    answers = {site.request(*route, headers=JSON).status_code for route in routes(local)}
    assert answers == {status}


def test_each_kind_of_auth_lets_its_own_in(local, serve):
    async def by_header(request):
        return request.headers.get("x-user") or RedirectResponse("/login")

    assert serve(local, auth=Basic("ann", "pw")).get("/", auth=("ann", "pw")).ok
    site = serve(local, auth=by_header)
    assert site.get("/", headers={"x-user": "ann"}).ok
    assert site.get("/", allow_redirects=False).headers["location"] == "/login"
    for make in (lambda: Token(" "), lambda: Token(None), lambda: dashboard(local, auth=None)):
        with pytest.raises(ConfigError):
            make()


def test_a_signed_in_browser_acts_only_from_the_dashboards_own_pages(local, serve, caplog):
    local.queue("default")
    site = serve(local)
    token = site.headers.pop("authorization").split()[1]
    own = {"origin": site.url}
    assert site.post("/?sign-in=1", data={"token": "guess"}, headers=own).status_code == 401
    page = site.post("/queues?sign-in=1", data={"token": token}, headers=own)
    assert page.url == f"{site.url}/queues"
    assert token not in str(site.cookies)
    assert "default-src 'none'" in page.headers["content-security-policy"]
    elsewhere = [{}, {"origin": "http://127.0.0.1:1"}, own | {"sec-fetch-site": "same-site"}]
    for headers in elsewhere:
        posts = [path for method, path in routes(local) if method == "POST"]
        assert {site.post(path, headers=headers).status_code for path in posts} == {403}
    form = {"action": "pause", "back": "//127.0.0.1:1/"}
    done = site.post("/queues/default", data=form, headers=own, allow_redirects=False)
    assert done.headers["location"][:2] == "/1"
    form["back"] = "/jobs?q=" + "[" * 30_000
    done = site.post("/queues/default", data=form, headers=own, allow_redirects=False)
    assert done.headers["location"] == "/"
    assert local.admin.is_paused("default") is True
    assert logged(caplog, 'a token holder at 127.0.0.1 asked to pause queue "default".')


def test_read_only_offers_and_takes_no_action(local, serve):
    handle, site = local.job(name="job")(lambda: None).enqueue(), serve(local, read_only=True)
    for path in ("/", "/jobs", f"/jobs/{handle.id}", "/queues"):
        assert "<button class" not in site.get(path).text.replace('<button class="roomy', "")
    form = {"action": "cancel", "confirmed": "cancel", "id": handle.id}
    answers = [
        site.post("/jobs", data=form),
        site.post("/queues/default", data={"action": "pause"}),
        site.post("/dead/default", data={"action": "delete", "confirmed": "1"}),
        site.post(f"/api/jobs/{handle.id}/cancel"),
        site.post("/api/jobs/cancel", json={"ids": [handle.id]}),
        site.post("/api/queues/default/pause"),
        site.post("/api/queues/default/dead/delete", json={"all": True}),
    ]
    assert ({answer.status_code for answer in answers}, handle.status()) == ({403}, "queued")


def test_the_command_prints_a_link_that_works_on_loopback(project):
    process = project.start("-m", "suisha", "web", "--port", 0, "--broker", "local")
    [link] = wait_for(lambda: re.findall(r"http://127\.0\.0\.1:\S+", process.output()))
    assert [requests.get(url).status_code for url in (link, link.split("?")[0])] == [200, 401]
    port = re.search(r":(\d+)/", link)[1]
    assert "--port" in project.suisha("web", "--port", port, "--broker", "local", status=1)


def test_a_store_that_refuses_gives_a_banner_without_its_password(lab, redis, serve):
    app = App(store=redis.url.replace("//", "//nobody:hunter2@"))
    app.job(name="nightly", cron="@daily")(lambda: None)
    site = serve(app)
    for path in ("/", "/jobs", "/jobs/some-id", "/queues", "/workers", "/schedules"):
        page = site.get(path)
        assert page.ok is True
        assert "The store is down" in page.text
        assert "hunter2" not in page.text
    answer = site.get("/api/jobs")
    assert answer.status_code == 503
    assert "hunter2" not in answer.text
