"""Every agent through the same life: train, resume with another actor count, score, export."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from usage_kit import BRIEF, ENVS, EXAMPLES, QUIET, optimal_values, resumed, trained

import qfleet
from qfleet_core import references

FORBIDDEN = {"env.id": f"{ENVS}:Forbidden", "agent.n_step": 1}
SMALL = {"network.hidden": [16, 16]}
AGENTS = {
    "table": {"network.name": "table", "learner.learning_rate": 0.1},
    "linear": {"network.name": "linear", "learner.learning_rate": 0.05},
    "rainbow": SMALL | {"network": {"head": "categorical", "noisy": True}},
    "btr": SMALL | {"network": {"head": "quantile", "noisy": True}, "agent.munchausen": True},
    "r2d2": SMALL | {"network": {"memory": 16, "value_rescaling": True}, "agent": {"sequence_length": 2, "burn_in": 1}},
}


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_keeps_to_the_mask_through_resume_rescaling_and_export(tmp_path, agent):
    """The env raises on a forbidden action, and pays 2 only to a policy that has learned."""
    quick = {"learner": {"learning_rate": 0.01, "target_every": 10}, "checkpoint.replay": True}
    run = trained(tmp_path / "run", BRIEF | FORBIDDEN | quick, AGENTS[agent])
    resumed(run, {"actors.count": 2, "stop.env_steps": 1000})
    assert qfleet.Run(run).status().replay_size >= 1000
    assert qfleet.evaluate(run, episodes=4)["mean_return"] == 2

    qfleet.export(run, tmp_path / "policy.onnx")
    inputs = {"observation": np.zeros(1, np.int64), "action_mask": np.array([[True, True, False]])}
    state = {"state": np.zeros((1, 32), np.float32)} if agent == "r2d2" else {}
    (q,), (action,), *_ = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(None, inputs | state)
    assert (action, q[2]) == (1, -np.inf)


def visited(transitions, starts, policy):
    seen, waiting = set(), list(starts)
    while waiting:
        if (state := waiting.pop()) not in seen:
            seen.add(state)
            waiting += [following for _, following, _, ended in transitions[state][policy[state]] if not ended]
    return sorted(seen)


@pytest.mark.long
@pytest.mark.parametrize("env_id", [f"{EXAMPLES}/maze.py:Maze", "FrozenLake-v1", "CliffWalking-v1"])
def test_the_tabular_preset_finds_the_optimal_policy_and_its_values(tmp_path, env_id):
    run = trained(tmp_path, "tabular", QUIET | {"env.id": env_id, "eval.episodes": 0})
    env = references.load(env_id)() if ":" in env_id else gym.make(env_id).unwrapped
    policy = qfleet.load_policy(run)
    q = np.array([policy.q_values(state) for state in env.P])
    best, greedy = optimal_values(env.P, 0.99), q.argmax(axis=1)
    states = visited(env.P, getattr(env, "starts", None) or env.initial_state_distrib.nonzero()[0], greedy)
    assert optimal_values(env.P, 0.99, greedy)[states] == pytest.approx(best[states])
    assert q.max(axis=1)[states] == pytest.approx(best[states], abs=0.05 * np.ptp(best[states]))
