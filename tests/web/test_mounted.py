"""The manual's blocks for Django and Flask, each behind the framework's own sign-in."""

import re

import pytest
import requests

from suisha import App, ConfigError
from suisha.web import Token, flask_blueprint
from tests.support import code_blocks, free_port, wait_for

_, DJANGO, FLASK = code_blocks("docs/dashboard.md", "python")
SITES = {
    "django": f"""
import django
from django.conf import settings
from django.core.management import call_command

settings.configure(
    SECRET_KEY="secret", ALLOWED_HOSTS=["*"], ROOT_URLCONF="__main__", LOGIN_URL="/login",
    DATABASES=dict(default=dict(ENGINE="django.db.backends.sqlite3", NAME="db")),
    INSTALLED_APPS=[f"django.contrib.{{name}}" for name in ("auth", "contenttypes", "sessions")],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
)
django.setup()
from django.contrib.auth import login, models
from django.http import HttpResponse
from django.urls import path

def sign_in(request):
    if name := request.GET.get("as"):
        login(request, models.User.objects.create(username=name, is_superuser=name == "operator"))
    return HttpResponse("The site's own page")

urlpatterns = [path("login", sign_in)]
{DJANGO}
call_command("migrate")
call_command("runserver", sys.argv[1], "--noreload")
""",
    "flask": f"""
from flask import Flask, redirect, request, session

site = Flask("site")
site.secret_key = "secret"
site.before_request(lambda: request.form.get('nothing'))

@site.route("/login")
def sign_in():
    session["operator"] = request.args.get("as") == "operator" and "operator"
    return "The site's own page"

{FLASK}
site.run("127.0.0.1", int(sys.argv[1]))
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("framework", SITES)
def test_it_is_behind_the_sites_own_sign_in(project, lab, redis, framework):
    project.write("app.job(name='job')(lambda text: None)\n" + SITES[framework], "site_.py")
    handle = App().job(name="job")(lambda text: None).enqueue("水")
    server, url = project.start("site_.py", port := free_port()), f"http://127.0.0.1:{port}"

    def signed_in(name):
        browser = requests.Session()
        browser.headers["origin"] = url
        try:
            return browser.get(f"{url}/login", params={"as": name}) and browser
        except requests.ConnectionError:
            return None

    stranger, clerk = wait_for(lambda: signed_in(""), explain=server.output), signed_in("clerk")
    form = {"confirmed": "cancel", "id": handle.id, "back": f"/jobs/{handle.id}"}
    for browser in (stranger, clerk):
        for path in ("/", "/api/jobs", "/static/dashboard.css"):
            answer = browser.get(f"{url}/suisha{path}")
            assert answer.status_code == 403 or answer.text == "The site's own page"
        browser.post(f"{url}/suisha/jobs", data=form)
    operator = signed_in("operator")
    forged = operator.post(
        f"{url}/suisha/jobs", data=form, headers={"origin": "http://127.0.0.1:1"}
    )
    assert (forged.status_code, handle.status()) == (403, "queued")
    page = operator.get(f"{url}/suisha/jobs", params={"q": "水"})
    assert f'href="/suisha/jobs/{handle.id}"' in page.text
    assert "default-src 'none'" in page.headers["content-security-policy"]
    style = operator.get(url + re.search('stylesheet" href="(.*?)"', page.text)[1])
    assert style.headers["content-type"].startswith("text/css")
    done = operator.post(f"{url}/suisha/jobs", data=form)
    assert (done.url, "1 job cancelled." in done.text) == (f"{url}/suisha/jobs/{handle.id}", True)
    assert "operator at 127.0.0.1 asked to cancel 1 job" in server.output()
    assert "Overview" in operator.get(f"{url}/suisha").text
    assert operator.get(f"{url}/suisha/jobs/a%2F%2Fb%20水").status_code == 404


async def later(request):
    return True


@pytest.mark.parametrize("auth", [None, Token("secret"), later])
def test_auth_must_be_a_plain_function(local, auth):
    with pytest.raises(ConfigError, match="auth"):
        flask_blueprint(local, auth=auth)
