import numpy as np
import pytest
from replay_samples import SPEC, numbered

from qfleet_replay.blocks import Block
from qfleet_replay.calls import Admission, NotYet
from qfleet_replay.limiter import PATIENCE, Limiter
from qfleet_replay.shard import Shard


@pytest.mark.parametrize("ratio", [0.25, 1, 8, 1000])
@pytest.mark.parametrize("eagerness", [0.05, 0.5, 0.95])
def test_decisions_follow_from_the_history_and_both_sides_never_wait(ratio, eagerness):
    rng, min_size = np.random.default_rng(0), 100
    limiter, inserted, sampled, asked = Limiter(ratio, min_size), [], [], [0]
    for _ in range(1000):
        warm, owed = sum(inserted) >= min_size, max(sum(inserted) - min_size, 0) * ratio - sum(sampled)
        if rng.random() < eagerness:
            admitted = not limiter.insert_wait_s()
            assert admitted == (not warm or owed < max(asked) + max(inserted) * ratio)
            if admitted:
                inserted.append(int(rng.integers(1, 60)))
                limiter.inserted(inserted[-1])
            else:
                assert not limiter.sample_wait_s(max(asked))
        else:
            asked.append(int(rng.integers(1, 300)))
            served = not limiter.sample_wait_s(asked[-1])
            assert served == (warm and owed >= asked[-1])
            if served:
                sampled.append(asked[-1])
                limiter.sampled(asked[-1])
            else:
                assert not limiter.insert_wait_s()


def test_warm_up_earns_no_samples():
    limiter = Limiter(8, min_size=100)
    limiter.inserted(103)
    assert not limiter.sample_wait_s(24)
    assert limiter.sample_wait_s(25)


def test_without_a_ratio_only_warm_up_holds_anyone_back():
    limiter = Limiter(None, min_size=10)
    assert limiter.sample_wait_s(1)
    limiter.inserted(1_000_000)
    limiter.sampled(10**9)
    assert (limiter.insert_wait_s(), limiter.sample_wait_s(10**9)) == (0, 0)


def test_refused_writers_are_told_to_come_back_one_after_another():
    limiter = Limiter(1, min_size=1, clock=lambda: 0.0)
    limiter.inserted(10)
    limiter.inserted(10)
    assert [limiter.insert_wait_s() for _ in range(3)] == pytest.approx([0.001, 0.002, 0.003])


def test_a_crowd_refused_during_a_pause_comes_back_spread_over_a_few_seconds():
    now = 0.0
    limiter = Limiter(1, min_size=1, clock=lambda: now)
    limiter.inserted(10)
    limiter.inserted(10)
    now = 60.0
    waits = [limiter.insert_wait_s() for _ in range(360)]
    assert waits[0] == pytest.approx(0.1)
    assert waits == sorted(set(waits))
    assert 3 < waits[-1] < 6


@pytest.fixture
def ahead():
    """A shard whose writers are ahead of the ratio."""
    shard = Shard(SPEC, capacity=100, samples_per_insert=1)
    for sequence in range(2):
        shard.insert(numbered(0, 10), "writer", sequence)
    return shard


def test_a_refused_block_is_not_decoded_and_does_not_widen_the_window(ahead, monkeypatch):
    monkeypatch.setattr(Block, "check", lambda *_: pytest.fail("a refused block was checked"))
    assert isinstance(ahead.insert(numbered(0, 90), "writer", 2), NotYet)
    assert isinstance(ahead.insert(numbered(0, 1), "writer", 2), NotYet)


def test_a_retry_of_a_stored_block_is_confirmed_while_new_blocks_wait(ahead):
    assert ahead.insert(numbered(0, 10), "writer", 1) is None
    assert ahead.stats().gauges["size"] == 20


def test_a_writer_that_is_always_second_to_ask_is_not_starved(ahead):
    for overtaken in range(100):
        if ahead.insert(numbered(0, 10), "slow", 0) is None:
            break
        for _ in range(10):
            ahead.sample(1)
        assert ahead.insert(numbered(0, 10), "writer", 2 + overtaken) is None
    assert overtaken == PATIENCE
    assert isinstance(ahead.insert(numbered(0, 10), "slow", 1), NotYet)


def test_a_flushed_block_goes_in_at_once(ahead):
    assert ahead.insert(numbered(0, 10), "writer", 2, Admission.FLUSHED) is None
    assert ahead.stats().gauges["size"] == 30
