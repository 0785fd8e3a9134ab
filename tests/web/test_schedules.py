def test_schedules_are_paged_paused_and_run(local, serve):
    job = local.job(name="job")(lambda: None)
    for n in range(51):
        local.admin.schedule(f"<i>{n:02}", job.prepare(), every=600)
    site = serve(local)
    page = site.get("/schedules").text
    assert ("&lt;i&gt;49" in page, "&lt;i&gt;50" in page, "<i>" in page) == (True, False, False)
    assert "&lt;i&gt;50" in site.get("/schedules", params={"after": "<i>49"}).text
    assert "is paused" in site.post("/schedules", data={"name": "<i>00", "action": "pause"}).text
    assert site.get("/api/schedules/stored").json()[0]["paused"] is True
    id = site.post("/api/schedules/run", json={"name": "<i>00"}).json()["id"]
    assert (local.drain().success, local.admin.job(id).status) == (1, "success")
    assert site.post("/api/schedules/run", json={"name": "none"}).status_code == 400
    assert (
        serve(local, read_only=True).post("/api/schedules/run", json={"name": "<i>00"}).status_code
        == 403
    )
