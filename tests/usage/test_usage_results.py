"""Scores, films and exported files."""

import json
import random
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import onnxruntime
import pytest
from usage_envs import BITS
from usage_kit import BRIEF, ENVS, EXAMPLES, command, trained, untrained

import qfleet
from commands import QFLEET, poll
from commands import qfleet as qfleet_command
from qfleet import exporting, video
from qfleet.intervals import interquartile_mean, interval

SHORT_GAME = {"eval.max_episode_steps": 40, "replay.capacity": 10_000, "replay.min_size": 1000}


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    return untrained(tmp_path_factory.mktemp("pong"), "atari-cpu", SHORT_GAME | {"env.id": "ALE/Pong-v5"})


def test_the_interquartile_mean_ignores_a_lucky_and_an_unlucky_seed():
    assert interquartile_mean(np.array([1000, 2, -50, 1, 6])) == 3


def test_an_interval_has_the_textbook_width_and_widens_with_disagreeing_runs():
    rng, scores = np.random.default_rng(0), np.tile([0.0, 2.0], 200)
    assert interval(np.mean, [[scores]], rng) == pytest.approx([1 - 1.96 / 20, 1 + 1.96 / 20], abs=0.015)
    assert interval(np.mean, [[np.zeros(9), np.ones(9)]], rng) == [0, 1]
    assert interval(np.mean, [[np.zeros(9)], [np.ones(9)]], rng) == [0.5, 0.5]  # games are not redrawn


def test_json_is_alone_on_standard_output_when_the_env_prints(tmp_path):
    run = untrained(tmp_path, {"env.id": f"{ENVS}:Bit", "env.kwargs.loud": True})
    done = qfleet_command("eval", run, "--episodes", 21, "--json")
    score = json.loads(done.stdout)
    assert score["episodes"] == len(score["returns"]) == 21
    assert score["ci95"][0] <= score["mean_return"] == np.mean(score["returns"]) <= score["ci95"][1]
    assert "from Python" in done.stderr and "from C" in done.stderr


def test_an_env_that_draws_from_the_global_generators_plays_the_same_episodes_again(capsys, tmp_path):
    run, before = untrained(tmp_path / "run", {"env.id": f"{ENVS}:Careless"}), random.getstate()
    first, again, other = (qfleet.evaluate(run, episodes=3, seed=seed)["returns"] for seed in (0, 0, 1))
    assert first == again != other and random.getstate() == before
    for name in "ab":
        command(capsys, "record", run, "-o", tmp_path / f"{name}.npz")
    with np.load(tmp_path / "a.npz") as a, np.load(tmp_path / "b.npz") as b:
        assert a["rewards"].tolist() == b["rewards"].tolist()


def test_a_signal_stops_a_set_of_seeds_in_good_order(tmp_path):
    arguments = ["train", "classic", "--seeds", "0-1", "--local", "--run-dir", tmp_path]
    with subprocess.Popen([*QFLEET, *arguments]) as process:
        try:
            poll((tmp_path / "seed-0/status.json").exists)
        finally:
            process.terminate()
    assert (process.returncode, qfleet.Run(tmp_path / "seed-0").status().state) == (0, "stopped")
    assert not (tmp_path / "seed-1").exists()


def test_a_set_of_seeds_is_trained_in_turn_and_scored_together(capsys, tmp_path):
    overrides = [f"{key}={value}" for key, value in BRIEF.items()]
    command(capsys, "train", "classic", *overrides, "--seeds", "1-2", "--local", "--run-dir", tmp_path)
    assert [qfleet.load_policy(tmp_path / f"seed-{seed}").config.seed for seed in (1, 2)] == [1, 2]
    said = command(capsys, "train", "classic", "--seeds", "0,2", "--run-dir", tmp_path, expect=2)
    assert "seed-2 already holds a run" in said and not (tmp_path / "seed-0").exists()
    for seed in 3, 10:
        untrained(tmp_path / f"seed-{seed}", "classic", {"seed": seed})
    score = qfleet.evaluate(tmp_path, episodes=5)
    means = sorted(run["mean_return"] for run in score["runs"])
    assert (score["episodes"], score["iqm_return"]) == (20, pytest.approx(np.mean(means[1:3])))
    assert score["iqm_ci95"][0] <= score["iqm_return"] <= score["iqm_ci95"][1]
    assert f"such as {tmp_path}/seed-1" in command(capsys, "status", tmp_path, expect=2)
    assert "4 runs, 8 episodes" in command(capsys, "eval", tmp_path, "--episodes", 2)


def test_atari_scores_are_normalised_and_only_those_are_averaged_across_games(pong, tmp_path):
    boxing = untrained(tmp_path, "atari-cpu", SHORT_GAME | {"env.id": "BoxingNoFrameskip-v4"})
    score = qfleet.evaluate(pong, boxing, episodes=1)
    first, second = (run["mean_return"] for run in score["runs"])
    assert score["human_normalised"]["mean"] == pytest.approx(((first + 20.7) / 35.3 + (second - 0.1) / 12) / 2)
    assert (score["mean_return"], score["capped_episodes"]) == (None, 2)


def test_runs_that_cannot_be_scored_together_are_refused(pong, capsys, tmp_path):
    run = untrained(tmp_path, "cartpole")
    assert "cannot be averaged" in command(capsys, "eval", pong, run, expect=2)
    shorter = untrained(tmp_path / "shorter", "cartpole", {"env.kwargs.max_episode_steps": 10})
    assert "differ in env.kwargs" in command(capsys, "eval", run, shorter, expect=2)
    assert "given twice" in command(capsys, "eval", run, run, expect=2)
    assert "no best checkpoint" in command(capsys, "eval", run, "--checkpoint", "best", expect=2)


@pytest.mark.parametrize("name", ["film.mp4", "film.gif"])
def test_a_film_has_a_frame_for_each_step(name, tmp_path):
    run = untrained(tmp_path, "cartpole", {"eval.max_episode_steps": 5})
    assert qfleet.record_video(run, tmp_path / name) == 6
    frames = imageio.mimread(tmp_path / name)
    assert frames[0].shape[:2] == (400, 600) and (frames[0][..., :3] != frames[-1][..., :3]).any()


def test_an_atari_film_shows_in_colour_the_game_that_the_policy_plays(pong):
    policy, rng, seen = qfleet.load_policy(pong), np.random.default_rng(0), []
    policy.act = lambda observation: seen.append(observation[-1]) or int(rng.integers(6))
    frames = [frame for (frame, _), _ in zip(video._film_atari(policy, 7), range(80), strict=False)]
    assert frames[0].shape == (210, 160, 3)
    paddle_shown = [np.nonzero(frame[34:194, 142, 1] > 150)[0].mean() + 34 for frame in frames[20:79]]
    paddle_seen = [(np.nonzero(frame[14:77, 74] > 115)[0].mean() + 14.5) * 2.5 for frame in seen[20:79]]
    assert np.ptp(paddle_shown) > 30 and paddle_shown == pytest.approx(paddle_seen, abs=4)


def test_a_failed_film_keeps_the_file_that_was_there(capsys, tmp_path):
    run, film = untrained(tmp_path / "run", EXAMPLES / "inventory.yaml"), tmp_path / "film.gif"
    film.write_text("earlier")
    assert "render_mode" in command(capsys, "eval", run, "--video", film, expect=2)
    assert ".mp4 or .gif" in command(capsys, "eval", run, "--video", tmp_path / "film.avi", expect=2)
    assert film.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [film, run]


ALONE = """
import json, sys
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
masks = np.array([[1, 1, 0], [0, 1, 0], [1, 1, 1], [0, 0, 0]], bool)
inputs = {"observation": np.array([0, 1, 1, 2]), "action_mask": masks}
print(json.dumps([array.tolist() for array in session.run(["q_values", "action"], inputs)]))
assert not {"torch", "qfleet", "gymnasium"} & sys.modules.keys()
"""


def test_onnxruntime_alone_gives_the_policys_masked_values(tmp_path):
    run, file = untrained(tmp_path / "run", {"env.id": f"{ENVS}:Forbidden"}), tmp_path / "out/policy.onnx"
    assert len(qfleet_command("export", run, "-o", file).stderr.splitlines()) == 1
    q, action = json.loads(subprocess.check_output([sys.executable, "-c", ALONE, file]))
    policy, asked = qfleet.load_policy(run), [(0, [1, 1, 0]), (1, [0, 1, 0]), (1, [1, 1, 1]), (2, [0, 0, 0])]
    np.testing.assert_allclose(q, [policy.q_values(*pair) for pair in asked], atol=1e-5)
    assert action == [policy.act(*pair) for pair in asked]
    assert list(file.parent.iterdir()) == [file]


def test_an_export_takes_each_leaf_in_the_envs_dtype_and_gives_the_envs_actions(tmp_path):
    run = trained(tmp_path, {"env.id": f"{ENVS}:Bit", "env.kwargs.kind": "nested"}, BRIEF | {"stop.env_steps": 400})
    qfleet.export(run, tmp_path / "policy.onnx")
    shown = [BITS["nested"][1](bit) for bit in (0, 1)]
    inputs = {
        "observation/a": np.array([one["a"] for one in shown]),
        "observation/b/c/0": np.array([one["b"]["c"][0] for one in shown]),
        "observation/b/d": np.array([one["b"]["d"] for one in shown]),
    }
    q, action = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["q_values", "action"], inputs)
    assert action.tolist() == [-1, 1]
    np.testing.assert_allclose(q, [qfleet.load_policy(run).q_values(one) for one in shown], atol=1e-5)


def test_a_recurrent_export_carries_the_state_that_the_policy_keeps(tmp_path):
    run = untrained(tmp_path, "classic", {"network.memory": 6})
    qfleet.export(run, tmp_path / "policy.onnx")
    session, policy = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), qfleet.load_policy(run)
    observation, seen = np.ones((1, 4), np.float32), []
    state = np.zeros((1, session.get_inputs()[1].shape[1]), np.float32)
    for _ in range(3):
        q, action, state = session.run(
            ["q_values", "action", "next_state"], {"observation": observation, "state": state}
        )
        seen.append(policy.q_values(observation[0]))
        assert seen[-1] == pytest.approx(q[0], abs=1e-5) and policy.act(observation[0]) == action[0]
    policy.reset()
    assert policy.q_values(observation[0]).tolist() == seen[0].tolist() != seen[1].tolist()


def test_an_atari_export_takes_bytes(pong, tmp_path):
    qfleet.export(pong, tmp_path / "policy.onnx")
    frames = np.random.default_rng(0).integers(256, size=(1, 4, 84, 84), dtype=np.uint8)
    (q,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["q_values"], {"observation": frames})
    np.testing.assert_allclose(q[0], qfleet.load_policy(pong).q_values(frames[0]), atol=1e-4)


def test_an_export_that_disagrees_with_torch_is_not_written(tmp_path, monkeypatch):
    run = untrained(tmp_path / "run", {"env.id": f"{ENVS}:Forbidden", "env.kwargs.observed": True})
    forward = exporting._Graph.forward
    monkeypatch.setattr(exporting._Graph, "forward", lambda self, *x: (forward(self, *x)[0] + 1, forward(self, *x)[1]))
    with pytest.raises(qfleet.RunFailed, match="disagree, by up to 1"):
        qfleet.export(run, tmp_path / "policy.onnx")
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [("onnxscript", ["export", "-o", "a.onnx"], "export"), ("imageio", ["eval", "--video", "a.gif"], "video")],
)
def test_a_missing_library_names_its_extra(module, arguments, extra, pong, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install 'qfleet[{extra}]'" in command(capsys, *arguments, pong, expect=2)
