"""Exploration, random streams, Atari settings and evaluation."""

import numpy as np
import pytest
from rigs import act, configure, random_weights

from qfleet_actor import exploration
from qfleet_actor.envs import IDLE
from qfleet_actor.episodes import Player, finish
from qfleet_actor.evaluator import Evaluator
from qfleet_actor.making import describe_env, make_envs
from qfleet_core.config import EnvConfig, ExplorationConfig
from qfleet_core.errors import NotFinite, UsageError
from qfleet_core.predictor import Predictor
from qfleet_core.records import Stream, Version, Weights, generator


def predictor_for(config, spec):
    predictor = Predictor(config.network, spec)
    predictor.load(random_weights(config, spec))
    return predictor


@pytest.mark.parametrize("actor_count", [1, 2, 8])
def test_the_ladder_runs_over_all_envs_whatever_the_actor_count(actor_count):
    ladder, envs = ExplorationConfig(kind="ladder"), 16 // actor_count
    used = [
        exploration.epsilons(ladder, env_steps=0, envs=envs, actor=actor, actor_count=actor_count)
        for actor in range(actor_count)
    ]
    assert np.sort(used, axis=None)[::-1] == pytest.approx([0.4 ** (1 + 7 * i / 15) for i in range(16)])


@pytest.mark.parametrize(("index", "actor_count", "epsilon"), [(0, 1, 0.8), (1, 2, 0.8**8), (3, 8, 0.8**4)])
def test_an_actor_really_explores_at_its_rung(index, actor_count, epsilon):
    overrides = {"exploration": {"kind": "ladder", "base": 0.8}, "actors.envs_per_actor": 1, "network.name": "linear"}
    config, spec = configure("Dice", overrides | {"replay.min_size": 1000})
    arrays = {name: np.zeros_like(array) for name, array in random_weights(config, spec).arrays.items()}
    made, _ = act(config, spec, 1500, weights=Weights(Version(1, 1), arrays), index=index, actor_count=actor_count)
    assert (made["action"] != 0).mean() == pytest.approx(epsilon * 49 / 50, abs=0.04)


def test_the_schedule_is_linear_and_then_flat():
    schedule = ExplorationConfig(start=1, end=0.1, env_steps=100)
    values = [exploration.epsilons(schedule, env_steps=n, envs=1, actor=0, actor_count=1)[0] for n in (0, 50, 100, 999)]
    assert values == pytest.approx([1, 0.55, 0.1, 0.1])


def test_streams_differ_by_actor_env_restart_and_evaluation_and_derive_from_the_seed():
    def draws(seed, **who):
        made, _ = act(*configure("Dice", {"seed": seed, "actors.envs_per_actor": 2}), 1, **who)
        return made["observation:observation"].ravel().tolist()

    config, spec = configure("Dice")
    evaluation = make_envs(config.env, spec, 2, generator(0, Stream.EVALUATOR)).reset()["observation"].ravel().tolist()
    firsts = [*draws(0), *draws(0, index=1), *draws(0, index=1, incarnation=1), *draws(1), *evaluation]
    assert len(set(firsts)) == 10
    assert draws(0) == firsts[:2]


@pytest.mark.parametrize("poison", ["reward", "observation"])
def test_a_nan_from_the_env_is_named_before_it_reaches_replay(poison):
    with pytest.raises(NotFinite, match=f"the env gave .*{poison}.* nan"):
        act(*configure("Dice", {"env.kwargs.poison": poison}), 1)


def test_initial_priorities_use_the_true_last_observation_of_a_truncated_episode():
    config, spec = configure("Counter", {"agent.n_step": 2, "agent.gamma": 0.5})
    made, _ = act(config, spec, 26, weights=random_weights(config, spec))
    predictor = predictor_for(config, spec)
    q, next_q = (predictor.q_values({"observation": made[f"{when}observation:observation"]}) for when in ("", "next_"))
    errors = made["reward"] + made["discount"] * next_q.max(axis=1) - q[np.arange(len(q)), made["action"]]
    assert made["priority"] == pytest.approx(np.abs(errors), abs=1e-4)


def test_evaluation_does_not_favour_short_episodes():
    config, spec = configure("ShortOrLong")
    player = Player(config, spec, 4, np.random.default_rng(0))
    assert sorted(finish(player.play(predictor_for(config, spec), 12)).returns) == [1] * 6 + [50] * 6


def test_a_policy_that_never_finishes_is_cut_at_the_cap_and_counted():
    config, spec = configure("OneState", {"env.kwargs.length": 10**9, "eval.max_episode_steps": 30})
    evaluation = finish(Player(config, spec, 2, np.random.default_rng(0)).play(predictor_for(config, spec), 3))
    assert (evaluation.returns, evaluation.capped) == ([30] * 3, 3)


def test_envs_that_have_finished_leave_the_batch_and_the_others_keep_their_memory():
    config, spec = configure("Counter", {"network.memory": 8, "network.name": "mlp"})
    together, alone, seen = predictor_for(config, spec), predictor_for(config, spec), {}
    alone.network, q_values = together.network, together.q_values

    def noting(observation):
        q = q_values(observation)
        seen.update(zip(map(tuple, observation["observation"]), q, strict=True))
        rows.append(len(q))
        return q

    together.q_values, rows = noting, []
    finish(Player(config, spec, 4, np.random.default_rng(0)).play(together, 8))
    assert sum(rows) == len(seen) == 2 * (1 + 2 + 3 + 7)
    for (env, episode, step), q in sorted(seen.items()):
        if step == 0:
            alone.reset()
        assert alone.q_values({"observation": np.float32([[env, episode, step]])})[0] == pytest.approx(q, abs=1e-5)


def evaluations(overrides, steps):
    """What an evaluator that always has new weights reports, and the share of the time that it worked."""
    config, spec = configure("OneState", overrides)
    arrays, clock = random_weights(config, spec).arrays, [0]
    evaluator = Evaluator(
        config,
        spec,
        rng=np.random.default_rng(0),
        weights=lambda have: Weights(Version(1, clock[0]), arrays),
        clock=lambda: clock[0],
    )
    worked = 0
    for clock[0] in range(steps):
        worked += evaluator.step()
    return evaluator.report().evaluations, worked / steps


def test_the_evaluator_keeps_to_its_share():
    assert evaluations({"eval.cpu_share": 0.2}, 2000)[1] == pytest.approx(0.2, abs=0.02)


def test_one_lucky_evaluation_does_not_reach_the_mark():
    coin = {"env.kwargs": {"rewards": [0, 1], "length": 1}, "eval": {"episodes": 1, "cpu_share": 1}}
    unlucky, _ = evaluations(coin | {"stop.eval_return": 0.9}, 300)
    assert len(unlucky) > 20
    assert not any(evaluation.reached_mark for evaluation in unlucky)
    last = evaluations(coin | {"stop.eval_return": 0.2}, 3000)[0][-1]
    assert (last.reached_mark, len(last.returns), last.weights.version) == (True, 50, last.version)


@pytest.mark.parametrize(("env_id", "sticky"), [("ALE/Pong-v5", 0.25), ("ALE/Pong", 0.25), ("PongNoFrameskip-v4", 0.0)])
def test_frame_skip_and_stickiness_are_applied_once_and_recorded(env_id, sticky):
    env, spec = describe_env(EnvConfig(id=env_id))
    assert (env.kwargs["frameskip"], env.kwargs["repeat_action_probability"]) == (4, sticky)
    envs = make_envs(
        EnvConfig(id=env_id, kwargs={"noop_max": 0}), spec, 1, np.random.default_rng(0), max_episode_steps=50
    )
    envs.reset()
    steps = next(n for n in range(1, 999) if envs.step(np.zeros(1, int)).truncated[0])
    assert steps == 50


def test_an_id_with_a_random_frame_skip_is_refused():
    with pytest.raises(UsageError, match="random number of frames"):
        describe_env(EnvConfig(id="Pong-v4"))


def test_a_lost_life_ends_the_bootstrap_but_not_the_game_or_its_raw_score():
    agent = {"n_step": 1, "clip_rewards": True, "terminal_on_life_loss": True}
    config, spec = configure("ALE/MsPacman-v5", {"agent": agent, "actors.envs_per_actor": 1, "replay.min_size": 1000})
    made, report = act(config, spec, 800)
    third_life = np.flatnonzero(made["discount"] == 0)[2]
    seen, reached = made["observation:observation"], made["next_observation:observation"]
    assert report.counters["episodes"] == 1
    assert (seen[1 : third_life + 1] == reached[:third_life]).all()
    assert not seen[third_life + 1, 0].any()  # a new game's stack starts with zeros
    assert made["reward"].max() == 1
    assert report.counters["episode_return"] >= 10 * made["reward"][: third_life + 1].sum() > 0


def test_random_choices_are_uniform_over_the_legal_actions():
    q = np.tile([-np.inf, 5.0, -np.inf, 1.0], (4000, 1))
    shares = np.bincount(exploration.choose(q, 1.0, np.random.default_rng(0)), minlength=4) / 4000
    assert (shares[[0, 2]] == 0).all()
    assert shares[1] == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "ALE/Breakout-v5"])
def test_an_idle_env_goes_on_from_where_it_was(env_id):
    config, spec = configure(env_id)
    rested, busy = (make_envs(config.env, spec, 2, np.random.default_rng(0)) for _ in range(2))
    for envs in rested, busy:
        envs.reset()
    for _ in range(200):
        step = rested.step(np.array([1, IDLE]))
        assert not (step.terminated[1] or step.truncated[1])
    for _ in range(4):
        after_rest, without = (envs.step(np.array([0, 1])).observation["observation"] for envs in (rested, busy))
    np.testing.assert_array_equal(after_rest[1], without[1])
