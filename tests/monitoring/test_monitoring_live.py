"""One real run on Ray, watched by Prometheus and Chromium while each of its parts is slowed in turn."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

import psutil
import pytest
from ruamel.yaml import YAML

from commands import QFLEET, metrics, poll
from qfleet import Run

pytestmark = pytest.mark.ray
DEPLOY = Path(__file__).parents[2] / "deploy/monitoring"
HTML = "<img src=x onerror=alert(1)>"
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="needs Prometheus")
fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("live")


@pytest.fixture(scope="module")
def run(folder):
    (folder / HTML).mkdir()
    code = shutil.copy(Path(__file__).with_name("slowable.py"), folder / HTML)
    config = {
        "env": {"id": f"{code}:Env", "log_info": [HTML]},
        "network": {"name": f"{code}:Net"},
        "actors": {"count": 1, "envs_per_actor": 4},
        "replay": {"shards": 1, "min_size": 200, "samples_per_insert": 4},
        "learner": {"batch_size": 32},
        "eval": {"episodes": 1, "max_episode_steps": 20},
        "stop": {"env_steps": 1e9, "seconds": 900},
        "supervisor": {"hang_timeout_s": 120},
        "checkpoint": {"every_s": 5},
    }
    (folder / "slow.yaml").write_text(json.dumps(config))
    path = folder / f"run {HTML}"
    command = [*QFLEET, "train", folder / "slow.yaml", "--run-dir", path]
    with subprocess.Popen(command, env=os.environ | {"SLOW_FLAGS": str(folder)}) as process:
        try:
            poll(lambda: process.poll() is not None or (path / "status.json").exists())
            poll(lambda: Run(path).status().metrics_url)
            yield Run(path)
        finally:
            process.terminate()


@pytest.fixture(scope="module", autouse=True)
def prometheus(run, folder):
    """Started first, because its first scrape takes some seconds. Gives a function from query to result."""
    if not shutil.which("prometheus"):
        yield None
        return
    config = YAML().load(DEPLOY / "prometheus/prometheus.yml")
    config["global"].update(scrape_interval="1s", evaluation_interval="1s")
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [run.status().metrics_url.split("/")[2]]
    YAML().dump(config, folder / "prometheus.yml")
    flags = f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/tsdb"
    with subprocess.Popen(["prometheus", *flags, "--web.listen-address=127.0.0.1:0"]) as process:

        def query(expression):
            sockets = poll(lambda: [s for s in psutil.Process(process.pid).net_connections() if s.status == "LISTEN"])
            url = f"http://127.0.0.1:{sockets[0].laddr.port}/api/v1/query?query={urllib.parse.quote(expression)}"
            try:
                return json.load(fetch(url))["data"]["result"]
            except urllib.error.HTTPError as error:
                assert error.code == 503, (expression, error.read())
                return []

        yield query
        process.kill()


@contextlib.contextmanager
def flagged(path):
    path.touch()
    yield
    path.unlink()


@contextlib.contextmanager
def throttled(pid):
    """Lets a process of this test's run work for a twentieth of the time."""
    done = threading.Event()

    def throttle():
        while not done.is_set():
            os.kill(pid, signal.SIGSTOP)
            done.wait(0.19)
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.01)

    (thread := threading.Thread(target=throttle)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_the_verdict_follows_whichever_part_is_slowed(run, folder):
    def verdict(bottleneck, evidence):
        return poll(lambda: (s := run.status()).bottleneck == bottleneck and evidence in s.advice and s.advice)

    with flagged(folder / "learner"):
        assert "lower replay.samples_per_insert" in verdict("learner", "actors wait")
    with throttled(run.status().shards[0]["pid"]):
        assert "Raise replay.shards" in verdict("replay", "takes")
    with flagged(folder / "env"):
        assert "actors" in verdict("actors", "the env takes")


def test_the_page_is_live_and_shows_names_as_text(run, folder, visit):
    with flagged(folder / "env"):
        poll(lambda: any(row.get(f"info/{HTML}") and row["loss"] for row in metrics(run)))
        page = visit(run.status().dashboard_url)
        assert page.inner_text("h1") == f"run {HTML}"
        assert HTML in page.inner_text("#title .env")
        assert page.locator("figcaption", has_text=HTML).count() == 1
        assert page.locator("img").count() == 1
        assert page.locator(".chart canvas").count() >= 15
        before = page.inner_text("#verdict .totals")
        page.wait_for_selector(".stage.limit")
        assert poll(lambda: page.inner_text("#verdict .totals") != before)
        assert page.locator(".actors tbody tr").count() == page.locator(".shards tbody tr").count() == 1


@needs_prometheus
def test_promtool_accepts_the_metrics_the_config_and_the_alerts(run):
    exposition = fetch(run.status().metrics_url).read()
    assert b"# TYPE qfleet_env_steps_total counter" in exposition
    subprocess.run(["promtool", "check", "metrics"], input=exposition, check=True)
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", Path(__file__).with_name("alert_cases.yml")], check=True)


@needs_prometheus
def test_every_grafana_query_returns_data(run, prometheus):
    dashboard = json.loads((DEPLOY / "grafana/dashboards/qfleet.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]
    queries += [annotation["expr"].removesuffix(" > 0") for annotation in dashboard["annotations"]["list"]]
    queries += [re.fullmatch(r"label_values\((.*), run\)", v["query"])[1] for v in dashboard["templating"]["list"]]
    empty = [query.replace("$__rate_interval", "1m").replace("$run", run.path.name) for query in queries]
    assert len(empty) > 25

    def all_answered():
        empty[:] = [query for query in empty if not prometheus(query)]
        return not empty

    with contextlib.suppress(AssertionError):
        poll(all_answered, 60)
    assert empty == []
    assert 0 < float(prometheus("qfleet_env_steps_total")[0]["value"][1]) <= run.status().env_steps
    assert prometheus('ALERTS{alertstate="firing"}') == []
