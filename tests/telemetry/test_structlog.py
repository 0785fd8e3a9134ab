import sys
import types

import pytest


@pytest.mark.slow
def test_structlog_gets_the_fields_of_the_job_and_the_step(project):
    project.write("""
        import structlog
        from structlog.contextvars import get_contextvars as fields
        from suisha.testing import harness

        @app.job
        def on_thread(): note(fields())

        @app.job
        async def on_loop(): note(fields())

        @app.workflow
        def steps(flow: suisha.Flow):
            flow.step("one", lambda: note(fields()))
            note(fields())

        with harness(app) as h:
            ids = [job.enqueue().id for job in (on_thread, on_loop, steps)]
            h.run()
        note(ids, fields())
    """)
    project.run("jobs.py")
    *seen, [ids, outside] = project.notes()
    thread, loop, flow = (
        {"job_id": id, "job_name": name, "job_queue": "default", "job_attempt": 1}
        for id, name in zip(ids, ("on_thread", "on_loop", "steps"), strict=True)
    )
    assert (seen, outside) == ([[thread], [loop], [flow | {"job_step": "one"}], [flow]], {})


@pytest.mark.slow
def test_neither_library_is_imported_for_a_program_that_has_not(project):
    project.write("""
        @app.job(retry=Retry(attempts=1))
        def fails(): raise KeyError

        fails.enqueue()
        note(app.drain().failed, list({"structlog", "sentry_sdk"} & set(sys.modules)))
    """)
    project.run("jobs.py", SUISHA_BROKER="local")
    assert project.notes() == [[1, []]]


def test_a_structlog_too_old_to_have_context_variables_fails_no_job(local, monkeypatch):
    monkeypatch.setitem(sys.modules, "structlog", types.ModuleType("structlog"))
    local.job(name="job")(lambda: None).enqueue()
    assert local.drain().success == 1
