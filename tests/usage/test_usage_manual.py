"""The manual's commands and snippets, run as they are written, on a small budget."""

import json
import re
import shlex
import shutil
from pathlib import Path

import gymnasium as gym
import onnxruntime
import pytest
import typer
from usage_kit import BRIEF, EXAMPLES, command, trained

import qfleet
from in_process import restoring_torch
from qfleet import cli, settings

ROOT = EXAMPLES.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BUDGET = [f"{key}={json.dumps(value)}" for key, value in BRIEF.items()]
# These need a cluster, a person, a live run or minutes. They are parsed here, and other tests run their like.
ONLY_PARSED = re.compile(r"--address|--keyboard|--seeds|--detach|runs/(pong|acrobot)")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("qfleet ")]


@pytest.fixture(scope="module")
def cartpole_run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("manual") / "run", "cartpole", BRIEF)


@pytest.fixture
def folder(tmp_path, monkeypatch, cartpole_run):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    shutil.copytree(cartpole_run, tmp_path / "runs" / "a")
    shutil.copy(EXAMPLES / "inventory.yaml", tmp_path / "my.yaml")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_commands_work(page, folder, capsys):
    for line in commands(page):
        name, *arguments = shlex.split(line, comments=True)[1:]
        given = typer.main.get_command(cli.app).commands[name].make_context(name, list(arguments)).params
        if ONLY_PARSED.search(line):
            assert settings.load(given.get("source", "classic"), settings.parse_overrides(given.get("overrides") or []))
            continue
        if name == "train":
            taken = {argument.partition("=")[0] for argument in arguments}
            arguments += ["--local", *(setting for setting in BUDGET if setting.partition("=")[0] not in taken)]
            shutil.rmtree(given["run_dir"] or "", ignore_errors=True)
        with restoring_torch():
            command(capsys, name, *arguments)


def snippet(page, marker):
    return next(block for block in blocks(ROOT / "docs" / page, "python") if marker in block)


def test_a_policy_is_used_from_python_and_from_onnxruntime_alike(folder):
    names = {"qfleet": qfleet, "onnxruntime": onnxruntime, "env": gym.make("CartPole-v1")}
    exec(snippet("python.md", "load_policy"), names)
    qfleet.export("runs/a", "policy.onnx")
    exec(snippet("evaluation.md", "InferenceSession"), names)
    assert names["q_values"][0] == pytest.approx(names["values"], abs=1e-4)


def test_a_checkpoint_is_read_without_qfleet(folder, capsys):
    Path("runs/a").rename("runs/pong")
    exec(snippet("formats.md", "safe_open"), {})
    assert capsys.readouterr().out.startswith(f"{qfleet.Run('runs/pong').status().learner_steps} [")


def test_the_example_network_trains(folder):
    Path("net.py").write_text("import torch\n" + snippet("own-env.md", "class Net"))
    setting = next(block for block in blocks(ROOT / "docs" / "own-env.md", "yaml") if "net.py" in block)
    Path("own.yaml").write_text(setting + "env: {id: CartPole-v1}")
    assert qfleet.Run(trained(folder / "own", "own.yaml", BRIEF)).status().learner_steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
