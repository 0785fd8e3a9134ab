"""A released worker does not relay, but it runs what a new producer's outbox has sent."""

import pytest

pytestmark = pytest.mark.slow

QUEUES = ["default"]
JOBS = """
@app.job
def add(a: int, b: int) -> int:
    return a + b

def add_in_a_transaction():
    import sqlalchemy, suisha.sqlalchemy

    engine = sqlalchemy.create_engine("sqlite:///shop.sqlite3")
    suisha.sqlalchemy.install(app, engine).create(engine)
    with engine.begin() as connection:
        handle = add.using(transaction=connection, unique="sum").enqueue(1, 2)
    app.flush()
    return handle.id
"""


def test_a_released_worker_runs_a_job_from_the_outbox(deployment):
    id = deployment.new("add_in_a_transaction()")
    deployment.old.handle("default")
    for side in (deployment.old, deployment.new):
        assert side("add.handle(id).result()", id=id) == 3
