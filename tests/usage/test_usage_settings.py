"""Config files as people type them, and one message for each mistake."""

import math
from pathlib import Path

import numpy as np
import pytest
from usage_kit import ENVS, EXAMPLES, command, prepared

from qfleet import config_docs, preflight, presets, settings
from qfleet.storage import checkpoints
from qfleet_actor.making import describe_env

CLEAN = "env:\n  id: CartPole-v1  # café\nlearner:\n  learning_rate: 0.0001\nreplay:\n  capacity: 1000000\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        f"---\n{CLEAN}\n\nexploration:\n...\n".encode(),
        CLEAN.replace("0.0001", "1e-4").replace("1000000", "1e6").encode(),
        CLEAN.replace("0.0001", "'1.0E-4'").replace("1000000", "1_000_000").encode(),
        CLEAN.replace(":\n  ", ".").encode(),
        b'{"env": {"id": "CartPole-v1"}, "learner": {"learning_rate": 1e-4}, "replay": {"capacity": 1e6}}',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(saved, tmp_path):
    (file := tmp_path / "a.yaml").write_bytes(saved)
    expected = {"env.id": "CartPole-v1", "learner.learning_rate": 0.0001, "replay.capacity": 1_000_000}
    assert settings.load(file) == settings.load(expected)


@pytest.mark.parametrize(("text", "number"), [("1e-4", 0.0001), ("1e6", 10**6), ("1_000_000", 10**6), ("2.0", 2.0)])
def test_numbers_in_kwargs_are_numbers_from_a_file_and_from_an_override(text, number, tmp_path):
    (file := tmp_path / "a.yaml").write_text(f"env: {{id: A, kwargs: {{a: {text}}}}}")
    kwargs = settings.load(file, settings.parse_overrides([f"env.kwargs.b={text}"])).env.kwargs
    assert [(value, type(value)) for value in kwargs.values()] == [(number, type(number))] * 2


def test_no_is_false_for_a_flag_and_a_word_otherwise():
    overrides = settings.parse_overrides(["env.id=FrozenLake-v1", "env.kwargs.is_slippery=no"])
    assert describe_env(settings.load(overrides).env)[0].kwargs == {"is_slippery": False}
    assert settings.parse_overrides(["env.kwargs.country=no"]) == {"env.kwargs.country": "no"}


def test_kwargs_come_back_unchanged_from_a_run_directory(tmp_path):
    given = {"env.id": "FrozenLake-v1", "env.kwargs": {"reward_schedule": [1, 0, 0], "success_rate": np.float32(0.5)}}
    run, _ = prepared(tmp_path, given | {"env.wrappers": [{"name": "ClipReward", "kwargs": {"max_reward": math.inf}}]})
    for config in settings.load(run.config_file), checkpoints.load(run).config:
        assert config.env.kwargs == {"reward_schedule": [1, 0, 0], "success_rate": 0.5}
        assert config.env.wrappers[0].kwargs == {"max_reward": math.inf}


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (file := tmp_path / "a.yaml").write_text("env: {id: e.py:E, wrappers: [w.py:W]}\ndemos: {path: d.npz}")
    config = settings.load(file, {"network.name": "n.py:N"})
    assert config.references() == [f"{tmp_path}/e.py:E", f"{Path.cwd()}/n.py:N", f"{tmp_path}/w.py:W"]
    assert config.demos.path == f"{tmp_path}/d.npz"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cartpole learner.learning_rat=1", "learner.learning_rat; did you mean learner.learning_rate?"),
        ("cartpole lr=1", "did you mean learner.learning_rate?"),
        ("cartpole learner.gamma=1", "did you mean agent.gamma?"),
        ("cartpole env=Acrobot-v1", "did you mean env.id?"),
        ("cartpole seed=1 seed=2", "seed is given twice"),
        ("cartpole seed", "is not key=value"),
        ("cartpole exploration.alpha=3", "exploration.alpha has no effect when exploration.kind is schedule"),
        ("cartpole agent.gamma=1.5", "agent.gamma is 1.5: it should be less than or equal to 1"),
        ("cartpole actors.count=true", "actors.count is True: expected a number"),
        ("cartpole stop.seconds=None", "write null"),
        ("cartpole learner.optimizer=sgd", "'adam'"),
        ("cartpole env.kwargs.table={1:2}x", "env.kwargs.table, line 1 is not valid YAML"),
        ("cartpol", "did you mean cartpole?"),
        ("Acrobot-v1", "classic env.id=Acrobot-v1"),
        ("absent.yaml", "absent.yaml cannot be read"),
        ("classic env.id=cartpole-v1", "did you mean CartPole-v1?"),
        ("classic env.id=ALE/Pongg-v5", "did you mean ALE/Pong-v5?"),
        ("classic env.id=absent.py:Env", "there is no file"),
        ("classic env.id=absent:Env-v0", "No module named 'absent'"),
        ("classic env.id=env.py", "write env.py:Class"),
        (f"classic env.id={ENVS}:Bits", "defines no 'Bits'; it defines: Bit, "),
        ("classic env.id=FrozenLake-v1 env.kwargs.is_slipery=true", "did you mean is_slippery?"),
        ("classic env.wrappers=[TimeLimt]", "did you mean TimeLimit?"),
        (f"classic network.name={ENVS}:Net", "usage_envs.py, line"),
        ("classic --seeds 4-0", "such as 0-4"),
        ("classic seed=1 --seeds 0-1", "seed is given twice"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(arguments, message, capsys, tmp_path):
    said = command(capsys, "train", *arguments.split(), "--local", "--run-dir", tmp_path / "run", expect=2)
    assert message in said and said.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"env: {id: A}\nseed: 1\nseed: 2", 'line 3: found duplicate key "seed"'),
        (b"env: {id: A}\nenv.id: B", "env.id is given twice"),
        (b"env:\n\tid: A", "line 2 is not valid YAML: it has a tab"),
        (b"enviroment: {id: A}", "did you mean env.id?"),
        (b"env: {id: A, kwargs: {prizes: {1: 5}}}", "env.kwargs.prizes has the key 1"),
        ("# café\nenv: {id: A}".encode("cp1252"), "save it as UTF-8"),
        ("env:\xa0A\nseed: 1".encode(), "no-break spaces"),
        (b"", "env.id is required"),
        (b"- a", "should hold `key: value` lines"),
    ],
)
def test_a_mistake_in_a_file_is_named(saved, message, capsys, tmp_path):
    (file := tmp_path / "a.yaml").write_bytes(saved)
    assert message in command(capsys, "check", file, expect=2)


@pytest.mark.parametrize("name", presets.names())
def test_a_printed_preset_reads_back_as_itself(name, capsys, tmp_path):
    (file := tmp_path / "a.yaml").write_text(command(capsys, "presets", name))
    assert settings.written(settings.load(file)) == settings.written(settings.load(name))


def test_check_describes_the_run_and_leaves_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said = command(capsys, "check", EXAMPLES / "inventory.yaml", "actors.count=3", "network.hidden=[4]")
    parameters = (21 + 1) * 4 + 2 * 4 + (4 + 1) * 12
    for fact in "Discrete(11)", "observation's action_mask", f"{parameters} parameters", "3 actors x 6 envs", "MiB":
        assert fact in said
    assert not list(tmp_path.iterdir())


def test_the_manual_lists_todays_settings():
    page = (EXAMPLES.parent / "docs/configuration.md").read_text(encoding="utf-8")
    assert page == config_docs.refreshed(page), "run: python -m qfleet.config_docs docs/configuration.md"
    assert all(f"| `{key}` |" in page for key in settings.KEYS)


@pytest.mark.parametrize(
    ("env_id", "preset", "clipped"),
    [("CartPole-v1", "classic", False), ("MinAtar/Breakout-v1", "images", False), ("ALE/Pong-v5", "atari-cpu", True)],
)
def test_with_no_preset_only_ataris_rewards_are_clipped(env_id, preset, clipped):
    config = preflight.load_config({"env.id": env_id}, None)
    assert (config.preset, config.agent.clip_rewards) == (preset, clipped)


def test_pretrained_actors_do_not_start_at_random_unless_asked_to(capsys, tmp_path):
    (printed := tmp_path / "my.yaml").write_text(command(capsys, "presets", "classic"))
    demos = {"demos": {"path": "log.npz", "pretrain_steps": 10}}
    assert [settings.load(source, demos).exploration.start for source in ("classic", printed)] == [0.02, 0.02]
    assert settings.load("classic", demos | {"exploration.start": 1}).exploration.start == 1


def test_a_gpu_cannot_be_picked_by_number_on_a_cluster(capsys):
    assert "Ray picks the GPU" in command(capsys, "check", "classic", "learner.device=cuda:1", "--cluster", expect=2)
