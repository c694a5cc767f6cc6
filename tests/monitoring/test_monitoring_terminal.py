import json
import os
import pty
import re
import socket
import subprocess
import sys

import pytest
from generated_runs import GeneratedRun

from commands import QFLEET, qfleet

ODD = "[bold red]x\x1b[2J"


def test_status_fits_one_screen_and_shows_names_as_text(tmp_path):
    run = GeneratedRun(tmp_path / ODD, actors=360, shards=8, hosts=12, env={"id": ODD})
    run.evaluate(18)
    run.silent = {"actor 7"}
    run.advance(actor={f"info/{ODD}": 3, f"info_count/{ODD}": 1})
    run.silent = {"actor 9"}
    run.run(12)
    screen = qfleet("status", run.dir.path, env=os.environ | {"COLUMNS": "80"}).stdout
    lines = screen.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "\x1b" not in screen and screen.count(r"[bold red]x\x1b[2J") == 3
    for words in "Learner-bound", "144k frames/s", "waiting 71%", "18 greedy", "actor 9  stale", "GPU 6 GB of 80 GB":
        assert words in screen


@pytest.mark.parametrize("flags", [[], ["--json"], ["--watch"]])
def test_status_imports_nothing_heavy(tmp_path, flags):
    GeneratedRun(tmp_path).close()
    command = [sys.executable, "-X", "importtime", *QFLEET[1:], "status", tmp_path, *flags]
    imported = set(re.findall(r"\| +([\w.]+)$", subprocess.run(command, capture_output=True, text=True).stderr, re.M))
    assert "typer" in imported
    assert not imported & {"numpy", "qfleet_core.config", "torch", "ray", "grpc"}


def test_output_that_is_no_terminal_gets_plain_periodic_lines(tmp_path, capsys):
    run = GeneratedRun(tmp_path, show=True)
    run.run(21)
    run.close()
    text = capsys.readouterr().err
    assert re.findall(r"^ *(\d+) s  ", text, re.M) == ["0", "5", "10", "15", "20", "21"]
    assert text.count("Learner-bound: actors wait 71%") == 1
    assert "\x1b" not in text and "\r" not in text


def test_watch_redraws_in_a_terminal_until_the_run_ends(tmp_path):
    run = GeneratedRun(tmp_path)
    run.run(5)
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen([*QFLEET, "status", tmp_path, "--watch"], stdout=theirs, env=environment) as watcher:
        seen = b""
        while b"Learner-bound" not in seen:
            seen += os.read(ours, 1 << 16)
        run.close(reason="The end")
        while b"\x1b[?25h" not in seen:  # the cursor is back
            seen += os.read(ours, 1 << 16)
    os.close(ours), os.close(theirs)
    assert watcher.returncode == 0
    assert b"\x1b[1A" in seen and b"The end" in seen


def test_a_lost_run_says_how_to_go_on(tmp_path):
    run = GeneratedRun(tmp_path)
    run.dir.status_file.write_text(json.dumps(run.run(5) | {"heartbeat": 0}))
    for flags in [], ["--watch"]:
        text = qfleet("status", tmp_path, *flags).stdout
        assert "lost" in text and "The supervisor is gone" in text and "Learner-bound" not in text


def test_dashboard_mistakes_get_one_message(tmp_path):
    assert "is not a run directory" in qfleet("dashboard", tmp_path, expect=2).stderr
    GeneratedRun(tmp_path).close()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        message = qfleet("dashboard", tmp_path, "--port", taken.getsockname()[1], expect=2).stderr
    assert "cannot listen" in message and "--port" in message and "Traceback" not in message
