"""What the monitor writes: status.json, metrics.jsonl and the TensorBoard files."""

import json
import math
import resource
import struct
from pathlib import Path

import pytest
from generated_runs import DAY_S, GeneratedRun

from commands import metrics as rows_of
from qfleet.monitoring import history, metrics
from qfleet_core.errors import UsageError


def scalars(run, tag):
    """(step, value) in the event files, read and checked with tensorboardX's own message and checksum."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    points = []
    for path in sorted((run.dir.path / "tensorboard").iterdir()):
        rest = path.read_bytes()
        assert b"brain.Event:2" in rest[:40]
        while rest:
            length, length_crc = struct.unpack_from("<QI", rest)
            content, (crc,) = rest[12 : 12 + length], struct.unpack_from("<I", rest, 12 + length)
            assert (length_crc, crc) == (masked_crc32c(rest[:8]), masked_crc32c(content))
            event, rest = Event.FromString(content), rest[16 + length :]
            points += [(event.step, value.simple_value) for value in event.summary.value if value.tag == tag]
    return points


def test_status_has_the_figures_that_the_reports_imply(tmp_path):
    run = GeneratedRun(tmp_path, actors=4, shards=2, hosts=2, stop={"env_steps": 40_000}, learner={"batch_size": 100})
    run.evaluate(12.5)
    status = run.run(20, actor={"info/stock": 30, "info_count/stock": 10})
    expected = {
        **{"env_steps": 8000, "env_steps_per_s": 400, "frames_per_s": 1600, "samples_per_s": 3200},
        **{"learner_steps_per_s": 32, "samples_per_insert": 8, "progress": 0.2, "seconds_left": 80},
        **{"eval_return": 12.5, "episode_return": 7, "predicted_return": 1.5, "realised_return": 1, "info/stock": 3},
        **{"loss": 0.5, "q": 1.5, "td_error": 0.25, "grad_norm": 2, "policy_lag": 3, "sample_age": 33_333},
        **{"replay_size": 100_000, "replay_bytes": 40e6, "replay_fill": 0.5, "sample_latency_s": 0.002},
    }
    assert {key: status[key] for key in expected} == pytest.approx(expected)
    for role in "actor_time", "learner_time":
        assert sum(metrics.BY_NAME[role].values(status).values()) == pytest.approx(1)
    assert [actor["env_steps_per_s"] for actor in status["actors"]] == [100] * 4
    node = next(node for node in status["nodes"] if node["host"] == "node-0")
    assert (node["cores_used"], node["cores"], node["memory_bytes"], node["gpu_bytes"]) == (1.2, 64, 1.6e9, 6e9)
    assert node["gpu_busy"] == 0.7


def test_rates_cover_the_last_ten_seconds_and_a_row_s_means_only_its_own(tmp_path):
    run = GeneratedRun(tmp_path)
    run.run(30)
    status = run.run(5, actor={"env_steps": 0}, learner={"loss": 40})
    assert status["env_steps_per_s"] == 100
    assert [row["loss"] for row in rows_of(tmp_path)[-6:]] == [0.5, 10, 10, 10, 10, 10]


def test_a_silent_actor_is_stale_and_a_still_run_is_stalled(tmp_path):
    run = GeneratedRun(tmp_path)
    assert run.run(5)["problems"] == []
    run.silent = {"actor 1"}
    status = run.run(7)
    assert [(actor["stale"], actor["env_steps_per_s"]) for actor in status["actors"]] == [(False, 100), (True, None)]
    assert status["problems"] == ["No report from actor 1 for 7 s"]
    run.silent = set()
    status = run.run(31, actor={"env_steps": 0}, learner={"samples": 0})
    assert status["problems"] == ["Stalled: no env step or update for 31 s"]


def test_numbers_that_are_not_finite_become_null(tmp_path):
    run = GeneratedRun(tmp_path)
    status = run.run(3, actor={"info/odd": math.nan, "info_count/odd": 1, "episode_return": math.inf})
    assert (status["info/odd"], status["episode_return"], status["totals"]["actor.info/odd"]) == (None, None, None)
    assert "NaN" not in run.dir.metrics_file.read_text()


def test_resume_drops_what_the_checkpoint_does_not_hold(tmp_path):
    first = GeneratedRun(tmp_path)
    first.monitor.event("scale", "Scaling from 1 to 2 actors")
    first.run(5)
    checkpoint = first.census()
    first.evaluate(99)
    first.run(5)
    with first.dir.metrics_file.open("a") as file:
        file.write('{"seconds": 11, "env_st')
    second = GeneratedRun(tmp_path, start=checkpoint)
    second.monitor.event("resume", "Resuming")
    second.evaluate(3)
    second.run(3)
    status = second.close()
    assert [row["seconds"] for row in rows_of(tmp_path)] == [1, 2, 3, 4, 5, 6, 7, 8, 8]
    assert scalars(second, "seconds") == [(200 * second, second) for second in range(1, 9)]
    assert scalars(second, "eval_return") == [(1200, 3)]
    assert [(event["kind"], event["seconds"]) for event in status["events"]] == [("scale", 1), ("resume", 6)]


def test_an_offline_run_s_tensorboard_counts_updates(tmp_path):
    run = GeneratedRun(tmp_path, actors=0, shards=0, demos={"path": "log.npz"}, learner={"batch_size": 100})
    run.run(3)
    run.close()
    assert scalars(run, "loss") == [(8, 0.5), (16, 0.5), (24, 0.5)]


def test_a_damaged_line_is_passed_over_and_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(b'{"seconds": 1}\n\0\0\xff\n[]\n{"seconds": 2}\n')
    assert history.rewind(path, 5) == ([{"seconds": 1}, {"seconds": 2}], [])
    path.write_text(json.dumps({"seconds": 1, "format": history.FORMAT + 1}) + "\n")
    with pytest.raises(UsageError, match="upgrade qfleet"):
        history.rewind(path, 5)


def test_a_full_disk_costs_rows_and_nothing_else(tmp_path, capsys):
    run = GeneratedRun(tmp_path)
    run.run(20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (run.dir.metrics_file.stat().st_size + 100, limits[1]))
    try:
        run.monitor.event("restart", "Actor 1 died")
        run.run(5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    run.run(2)
    assert (run.status()["problems"], run.close()["seconds"]) == ([], 27)
    rows = rows_of(tmp_path)
    assert [row["seconds"] for row in rows[18:]] == [19, 20, 26, 27, 27]
    assert rows[20]["events"][0]["text"] == "Actor 1 died"
    assert scalars(run, "seconds")[-1] == (5400, 27)
    assert capsys.readouterr().err.count("metrics.jsonl cannot be written") == 1


def test_an_old_run_writes_few_rows_however_much_happens(tmp_path):
    run = GeneratedRun(tmp_path)
    run.advance(5 * DAY_S)
    for _ in range(440):
        run.monitor.event("restart", "Actor 1 died")
        run.advance(2, actor={"env_steps": 50 if run.seconds % 4 else 150})
    _, *rows = rows_of(tmp_path)
    assert len(rows) == 2
    assert [(len(row["events"]), sum(event["count"] for event in row["events"])) for row in rows] == [(3, 217)] * 2
    assert rows[1]["env_steps_per_s"] == pytest.approx(200, abs=1)
    run.monitor.event("scale", "Scaling from 2 to 4 actors")
    run.advance()
    assert rows_of(tmp_path)[-1]["events"][-1]["kind"] == "scale"


def test_the_manual_names_every_metric():
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    names = {metric.name for table in (metrics.RUN, *metrics.TABLES.values()) for metric in table}
    assert {name for name in names if f"`{name}`" not in manual and f"`{name}/" not in manual} == set()
