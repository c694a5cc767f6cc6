"""The block builder against a transcription of the definitions, one step at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import act, configure

from qfleet import settings
from qfleet_actor.builder import BlockBuilder
from qfleet_actor.envs import Step
from qfleet_core import items
from qfleet_core.specs import EnvSpec, Field, Leaf

GAMMA = 0.5


def config_with(overrides):
    return settings.load({"env.id": "unused", "agent.gamma": GAMMA} | overrides)


def play(config, *, stack, envs, steps, block_steps, seed, end_chance):
    """Numbered frames through a builder. Returns its items, and each env's steps as plain records."""
    rng, numbers = np.random.default_rng(seed), iter(range(1, 10**6))
    spec = EnvSpec((Leaf((), Field("int32", (stack, 20) if stack > 1 else (20,), stack), "numbers"),), actions=3)

    def arrays(stacks):
        return {"observation": np.int32(stacks)[..., None].repeat(20, axis=-1).reshape(-1, *spec.leaves[0].field.shape)}

    def fresh():
        return (*[0] * (stack - 1), next(numbers))

    seen, log, blocks = [fresh() for _ in range(envs)], [[] for _ in range(envs)], []
    builder = BlockBuilder(config, spec, arrays(seen), envs, block_steps)
    for _ in range(steps):
        terminated, truncated, life_lost = rng.random((3, envs)) < end_chance
        ended, action, reward = terminated | truncated, rng.integers(3, size=envs), rng.integers(-5, 6, envs) * 1.0
        q_taken, next_value = rng.random((2, envs))
        state = rng.random((envs, 2 * config.network.memory), np.float32)
        reached = [(*stack_[1:], next(numbers)) for stack_ in seen]
        for e in range(envs):
            terminal = terminated[e] or (life_lost[e] and config.agent.terminal_on_life_loss)
            learned = np.clip(reward[e], -1, 1) if config.agent.clip_rewards else reward[e]
            record = {"seen": seen[e], "reached": reached[e], "action": action[e], "reward": learned, "state": state[e]}
            log[e].append(record | {"terminal": terminal, "ended": ended[e], "q": q_taken[e], "value": next_value[e]})
        seen = [fresh() if ended[e] else reached[e] for e in range(envs)]
        final = arrays([reached[e] for e in ended.nonzero()[0]]) if ended.any() else {}
        step = Step(arrays(seen), reward, terminated, truncated, final, life_lost)
        builder.add(action, step, q_taken=q_taken, next_value=next_value, state=state)
        if builder.ready_steps >= block_steps:
            blocks.append(builder.take())
    blocks = [block for block in [*blocks, builder.take(everything=True)] if block]
    assert sum(block.steps for block in blocks) == steps * envs
    decoded = [block.decode(items.replay_spec(config, spec)) | {"priority": block.priorities} for block in blocks]
    return [{name: array[i] for name, array in d.items()} for d in decoded for i in range(len(d["action"]))], log


def n_step(records, n):
    total, k = 0.0, 0
    for k, record in enumerate(records[:n], 1):
        total += GAMMA ** (k - 1) * record["reward"]
        if record["terminal"] or record["ended"]:
            break
    discount = 0.0 if record["terminal"] else GAMMA**k
    return total, discount, k, abs(total + discount * record["value"] - records[0]["q"])


def numbers_in(frames):
    assert (frames == frames[..., :1]).all()
    return tuple(np.atleast_1d(frames[..., 0]).tolist())


SHAPES = {
    "stack": st.sampled_from([1, 4]),
    "envs": st.integers(1, 3),
    "steps": st.integers(1, 40),
    "block_steps": st.integers(1, 9),
    "seed": st.integers(0, 1000),
    "end_chance": st.sampled_from([0, 0.08, 0.3, 1]),
}


@given(n=st.integers(1, 6), clip=st.booleans(), lives=st.booleans(), shape=st.fixed_dictionaries(SHAPES))
def test_each_step_gives_one_exact_transition_wherever_blocks_split(n, clip, lives, shape):
    config = config_with({"agent": {"n_step": n, "clip_rewards": clip, "terminal_on_life_loss": lives}})
    made, log = play(config, **shape)
    by_observation = {numbers_in(item["observation:observation"]): item for item in made}
    assert len(by_observation) == len(made) == shape["steps"] * shape["envs"]
    for records in log:
        for t, record in enumerate(records):
            item, (reward, discount, k, priority) = by_observation[record["seen"]], n_step(records[t:], n)
            assert (item["action"], item["reward"], item["discount"]) == (record["action"], reward, discount)
            assert numbers_in(item["next_observation:observation"]) == records[t + k - 1]["reached"]
            assert item["priority"] == pytest.approx(priority)


@given(n=st.integers(1, 3), length=st.integers(1, 8), burn_in=st.integers(0, 4), shape=st.fixed_dictionaries(SHAPES))
def test_sequences_hold_their_episode_alone_with_the_state_from_before_the_burn_in(n, length, burn_in, shape):
    burn_in = min(burn_in, length)
    config = config_with({"network.memory": 2, "agent": {"n_step": n, "sequence_length": length, "burn_in": burn_in}})
    made, log = play(config, **shape)
    by_observation = {numbers_in(item["observation:observation"][burn_in]): item for item in made}
    episodes = [e for records in log for e in np.split(records, [t + 1 for t, r in enumerate(records) if r["ended"]])]
    starts = [(episode, t) for episode in episodes for t in range(0, len(episode), items.period(config))]
    assert len(made) == len(starts)
    for episode, t in starts:
        item, trained = by_observation[episode[t]["seen"]], range(t, min(t + length, len(episode)))
        stacks = [record["seen"] for record in episode] + [episode[-1]["reached"]]
        expected = [stacks[np.clip(i, 0, len(episode))] for i in range(t - burn_in, t + length + n)]
        assert list(map(numbers_in, item["observation:observation"])) == expected
        assert (item["state"] == episode[max(0, t - burn_in)]["state"]).all()
        assert item["burns_in"] == (t > 0)
        rewards, discounts, summed, errors = zip(*(n_step(episode[i:], n) for i in trained), strict=True)
        padding = [0] * (length - len(trained))
        assert item["action"].tolist() == [episode[i]["action"] for i in trained] + padding
        for name, values in ("reward", rewards), ("discount", discounts), ("summed", summed):
            assert item[name].tolist() == [*values, *padding]
        assert item["priority"] == pytest.approx(0.9 * max(errors) + 0.1 * np.mean(errors))


def test_real_envs_of_unequal_lengths_give_items_that_never_span_episodes():
    config, spec = configure("Counter", {"agent.gamma": GAMMA, "agent.n_step": 3})
    made, report = act(config, spec, 52)  # four whole cycles of 1 + 2 + 3 + 7 steps
    assert report.counters["episodes"] == 4 * 16
    seen, reached = made["observation:observation"], made["next_observation:observation"]
    assert len(np.unique(seen, axis=0)) == len(seen) == 52 * 4
    for (env, episode, t), after, reward, discount in zip(seen, reached, made["reward"], made["discount"], strict=True):
        length = (1, 2, 3, 7)[int(env + episode) % 4]
        k = int(min(3, length - t))
        assert after.tolist() == [env, episode, t + k]
        assert reward == sum(GAMMA**i * (t + i + 1) for i in range(k))
        assert discount == (0 if t + k == length and episode % 2 == 0 else GAMMA**k)


def test_each_reward_is_clipped_before_it_is_summed_and_the_score_stays_raw():
    overrides = {"env.kwargs.rewards": [5], "agent.gamma": 1, "agent.n_step": 3, "agent.clip_rewards": True}
    made, report = act(*configure("OneState", overrides), 5)
    assert sorted(made["reward"].tolist()) == [1] * 4 + [2] * 4 + [3] * 12
    assert report.counters["episode_return"] / report.counters["episodes"] == 25
