"""Logged experience: reading it, refusing it, and learning from it."""

import gymnasium as gym
import numpy as np
import pytest
from rigs import configure, learn, stored

from qfleet_core import datasets
from qfleet_core.errors import UsageError
from qfleet_core.items import replay_spec
from qfleet_learner import demos

OFFLINE = {"actors.count": 0, "demos.cql_weight": 1}

# A terminated episode, a truncated one, one whose log just stops, and an unfinished one.
STEPS = [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2), (2, 0), (3, 0), (3, 1)]


def log(**changes):
    arrays = {
        "observations": np.array([(0, episode, t) for episode, t in STEPS], np.float64),
        "next_observations": np.array([(0, episode, t + 1) for episode, t in STEPS], np.float64),
        "actions": np.arange(8) % 3,
        "rewards": np.arange(1, 9),
        "terminations": np.arange(8) == 1,
        "truncations": (np.arange(8) == 4) * 1.0,
    }
    return {name: array for name, array in (arrays | changes).items() if array is not None}


def saved(folder, arrays):
    np.savez(folder / "log.npz", **arrays)
    return str(folder / "log.npz")


@pytest.mark.parametrize("block_bytes", [12, 36, 1 << 20])
def test_counts_and_successors_survive_wherever_blocks_split(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(demos, "BLOCK_BYTES", block_bytes)
    config, spec = configure("Counter", {"demos.path": saved(tmp_path, log()), "agent": {"n_step": 2, "gamma": 0.5}})
    made = stored(demos.demonstration_shard(config, spec, np.random.default_rng(0)), replay_spec(config, spec))
    assert made["observation:observation"][:, 1:].tolist() == list(map(list, STEPS))
    reached = [[0, 2], [0, 2], [1, 2], [1, 3], [1, 3], [2, 1], [3, 2], [3, 2]]
    assert made["next_observation:observation"][:, 1:].tolist() == reached
    assert made["reward"].tolist() == [2, 2, 5, 6.5, 5, 6, 11, 8]
    assert made["discount"].tolist() == [0, 0, 0.25, 0.25, 0.5, 0.5, 0.25, 0.5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": None}, "it has no array rewards"),
        ({"rewards": np.ones(7)}, r"rewards is float64 \(7,\).*\(8,\)"),
        ({"rewards": np.where(np.arange(8) == 5, np.nan, 0)}, r"rewards row 5 \(nan\) is not finite"),
        ({"rewards": np.full(8, 1e300)}, r"rewards row 0 \(1e\+300\) is beyond"),
        ({"actions": np.arange(8)}, r"actions row 3 \(3\) is outside the env's actions, 0 to 2"),
        ({"actions": np.arange(8) / 2}, r"actions row 1 \(0.5\) does not fit"),
        ({"observations": np.zeros((8, 4))}, r"observations is float64 \(8, 4\)"),
        ({"terminations": np.full(8, "no")}, "terminations is <U2"),
        ({"actions": np.array([{}] * 8)}, "plain number arrays"),
        ({"actions": np.zeros(0)}, "holds no steps"),
    ],
)
def test_a_wrong_log_is_refused_with_its_array_and_row(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        datasets.load(saved(tmp_path, log(**changes)), configure("Counter")[1])


def test_a_file_that_is_no_log_is_refused(tmp_path):
    (tmp_path / "log.npz").write_text("observations,actions\n")
    spec = configure("Counter")[1]
    for name, message in ("log.npz", "not a .npz"), ("absent.npz", "does not exist"), (".", "not a Minari dataset"):
        with pytest.raises(UsageError, match=message):
            datasets.load(str(tmp_path / name), spec)


def test_a_minari_dataset_reads_like_the_same_npz(tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    arrays, spec, buffers = log(), configure("Counter")[1], []
    for rows in slice(0, 2), slice(2, 5), slice(5, 6), slice(6, 8):
        observations = np.float32([*arrays["observations"][rows], arrays["next_observations"][rows][-1]])
        columns = {name: arrays[name][rows].tolist() for name in ("actions", "rewards", "terminations", "truncations")}
        buffers.append(EpisodeBuffer(observations=observations, **columns))
    spaces = {"observation_space": gym.spaces.Box(0, 9, (3,)), "action_space": gym.spaces.Discrete(3)}
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("counter-v0", buffers, **spaces)
    theirs, ours = datasets.load(str(tmp_path / "counter-v0"), spec), datasets.load(saved(tmp_path, arrays), spec)
    np.testing.assert_equal(vars(theirs), vars(ours))
    (tmp_path / "counter-v0/data/metadata.json").write_text("{}")
    with pytest.raises(UsageError, match="could not be read by Minari"):
        datasets.load(str(tmp_path / "counter-v0"), spec)


def trap_log(folder, action):
    t = np.arange(30) % 3
    arrays = {"observations": t, "next_observations": t + 1, "actions": np.full(30, action), "rewards": np.zeros(30)}
    masks = dict.fromkeys(["action_masks", "next_action_masks"], np.tile([0, 1, 1], (30, 1)))
    return saved(folder, arrays | masks | {"terminations": t == 2, "truncations": np.zeros(30)})


def test_a_logged_action_that_its_mask_forbids_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"actions row 0 \(-1\) is forbidden by its mask"):
        datasets.load(trap_log(tmp_path, -1), configure("Trap")[1])


@pytest.mark.parametrize("memory", [0, 8])
@pytest.mark.parametrize("mode", [OFFLINE, {"demos.pretrain_steps": 100}, {"demos.margin_weight": 50}])
def test_the_logged_action_is_preferred_offline_in_pretraining_and_in_mixed_batches(tmp_path, mode, memory):
    small = {"network": {"hidden": [16], "memory": memory}, "learner": {"batch_size": 16, "learning_rate": 0.01}}
    small |= {"agent": {"sequence_length": 4, "burn_in": 0}} if memory else {}
    predictor = learn(*configure("Trap", small | mode | {"demos.path": trap_log(tmp_path, 0)}), 100)
    q = predictor.q_values({"observation": np.zeros(1, int), "action_mask": np.array([[False, True, True]])})[0]
    assert q[1] > q[2] + 0.5  # although the env pays more for the other one
