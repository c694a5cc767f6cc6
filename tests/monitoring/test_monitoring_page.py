"""The server and the page, on generated runs."""

import contextlib
import http.client
import json
import re
import socket
import subprocess

import pytest
from generated_runs import GeneratedRun, five_days

from commands import QFLEET
from qfleet.monitoring.monitor import announce
from qfleet.monitoring.server import Server
from qfleet_core.errors import UsageError


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:

        def start(*runs):
            server = stack.enter_context(contextlib.closing(Server(runs, "127.0.0.1", 0)))
            server.start()
            return server

        yield start


def ask(server, path, method="GET", **headers):
    with contextlib.closing(http.client.HTTPConnection(*server.server_address)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_server_only_reads_and_only_its_own_files(tmp_path, serve):
    run = GeneratedRun(tmp_path)
    run.run(2)
    whole = run.dir.metrics_file.read_text()
    run.dir.metrics_file.write_text(whole + '{"seconds": 3, "env')
    server = serve(run.dir)
    assert ask(server, "/api/rows?run=0") == (200, whole)
    assert ask(server, f"/api/rows?run=0&offset={len(whole)}") == (200, "")
    refused = ["/status.json", "/../server.py", "/__init__.py", "/api/rows?run=4", "/api/rows?run=x"]
    assert [ask(server, path)[0] for path in refused] == [404, 404, 404, 400, 400]
    assert ask(server, "/api/runs", "POST")[0] == 501
    assert [ask(server, "/", Host=host)[0] for host in ("localhost:9000", "elsewhere.example")] == [200, 403]


def test_one_damaged_run_leaves_the_others_readable(tmp_path, serve):
    runs = [GeneratedRun(tmp_path / parent / "run") for parent in "ab"]
    runs[0].dir.status_file.write_text("{")
    first, second = json.loads(ask(serve(*(run.dir for run in runs)), "/api/runs")[1])
    assert (first["name"], second["name"], second["status"]["state"]) == ("a/run", "b/run", "starting")
    assert "damaged" in first["error"]


def test_a_taken_port_is_refused_before_the_run_starts_and_survived_after(tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = GeneratedRun(tmp_path, monitoring={"port": taken.getsockname()[1]})
        assert (run.run(2)["dashboard_url"], run.status()["state"]) == (None, "running")
        assert "Going on without a dashboard" in capsys.readouterr().err
        with pytest.raises(UsageError, match=r"cannot listen .* monitoring\.port=0"):
            announce(run.dir, run.census())


def test_the_page_follows_a_resume_and_shows_silence(tmp_path, serve, visit):
    first = GeneratedRun(tmp_path, actors=12)
    first.run(5)
    checkpoint = first.census()
    first.run(5, learner={"loss": 400})
    page = visit(serve(first.dir).url)
    loss = page.locator(".chart", has_text="Loss")
    assert loss.locator(".legend b").inner_text() == "100"
    second = GeneratedRun(tmp_path, actors=12, start=checkpoint)
    second.advance()
    second.silent = {"actor 11"}
    second.run(7)
    page.wait_for_selector(".actors tr.stale")
    assert page.inner_text(".actors tbody td").split() == ["actor", "11stale"]
    assert "No report from actor 11" in page.inner_text("#verdict")
    page.get_by_role("button", name="Wall time").click()
    loss.scroll_into_view_if_needed()
    plot = loss.locator(".u-over")
    plot.hover(position={"x": plot.bounding_box()["width"] * 8.5 / 13, "y": 20})
    loss.locator(".legend b", has_text="0.5").wait_for()
    page.get_by_role("button", name="Show all 12").click()
    assert page.locator(".actors tbody tr").count() == 12


def test_five_days_with_360_actors_are_small_and_compare_with_other_runs(tmp_path, visit):
    long = five_days(tmp_path / "long", hours_apart=12)
    assert sum(file.stat().st_size for file in long.path.rglob("*")) < 25e6
    offline = GeneratedRun(tmp_path / "offline", actors=0, shards=0, demos={"path": "log.npz"})
    offline.run(5)
    offline.close("failed", "learner failed: <b>Traceback</b>")
    with subprocess.Popen([*QFLEET, "dashboard", long.path, offline.dir.path], stdout=subprocess.PIPE) as server:
        try:
            page = visit(re.search(r"http\S+", server.stdout.readline().decode())[0])
            assert page.locator("#runs tbody tr").count() == 2
            assert page.locator(".actors tbody tr").count() == 8
            assert page.inner_text(".stage.limit h3").startswith("Learner")
            legend, plot = page.locator("#returns .legend b").first, page.locator("#returns .u-over").first
            assert float(legend.inner_text()) > 15
            box = plot.bounding_box()
            page.mouse.move(box["x"] + 2, box["y"] + 20)
            page.mouse.down()
            page.mouse.move(box["x"] + box["width"] / 10, box["y"] + 20, steps=3)
            page.mouse.up()
            page.get_by_role("button", name="Light / dark").click()
            assert float(legend.inner_text()) < 0
            assert page.get_attribute("html", "data-theme") == "dark"
            page.get_by_role("button", name="offline").click()
            assert "learner failed: <b>Traceback</b>" in page.inner_text("#verdict")
            assert page.locator(".stage").count() == 1
            page.close()
        finally:
            server.terminate()
