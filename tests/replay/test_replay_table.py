import numpy as np
import pytest
from replay_samples import SPEC, checked_numbers, numbered, stored_blocks, stored_numbers, stored_priorities

from qfleet_core.specs import Field, ReplaySpec
from qfleet_replay.blocks import Block
from qfleet_replay.calls import Admission, NotYet, PriorityUpdate, Sample
from qfleet_replay.shard import Shard
from qfleet_replay.table import PRIORITY_FLOOR


def shard_with(priorities, **settings):
    shard = Shard(SPEC, **{"capacity": 100, "rng": np.random.default_rng(0)} | settings)
    shard.insert(numbered(0, len(priorities), priorities), "first", 0)
    return shard


def update(shard, ids, priorities):
    shard.update_priorities(PriorityUpdate(shard.incarnation, np.array(ids), np.array(priorities, float)))


@pytest.mark.parametrize(("capacity", "longest"), [(1, 1), (7, 7), (64, 20), (300, 3)])
def test_a_shard_behaves_as_a_list_of_blocks_with_a_dict_of_priorities(capacity, longest):
    rng = np.random.default_rng(capacity)
    shard = Shard(SPEC, capacity=capacity, priority_exponent=0.7, rng=rng)
    blocks, priorities, end, dropped = [], {}, 0, 0
    for sequence in range(250):
        new = rng.random(rng.integers(1, longest + 1))
        shard.insert(numbered(end, len(new), new), "writer", sequence)
        blocks.append(range(end, end := end + len(new)))
        priorities |= zip(blocks[-1], new, strict=True)
        while len(priorities) > capacity:
            for number in blocks.pop(0):
                del priorities[number]

        ids, new = rng.integers(end - 2 * capacity, end + 2, 9), rng.random(9)
        update(shard, ids, new)
        for number, priority in zip(ids.tolist(), new, strict=True):
            if number in priorities:
                priorities[number] = priority
            else:
                dropped += 1

        sample = shard.sample(5, 2)
        assert checked_numbers(sample.block).tolist() == sample.ids.tolist()
        assert np.allclose(sample.block.priorities, [(priorities[i] + PRIORITY_FLOOR) ** 0.7 for i in sample.ids])
    assert stored_numbers(shard) == list(priorities)
    assert stored_priorities(shard) == pytest.approx(list(priorities.values()))
    assert shard.stats().counters["dropped_priorities"] == dropped
    assert shard.stats().gauges["bytes"] == sum(block.nbytes for block in stored_blocks(shard))


def test_priorities_over_sixteen_decades_give_matching_frequencies_and_finite_weights():
    priorities = np.r_[0, 10.0 ** np.arange(-8, 9)]
    sample = shard_with(priorities, priority_exponent=0.2).sample(100, 300)
    expected = (priorities + PRIORITY_FLOOR) ** 0.2
    assert np.bincount(sample.ids) / 30_000 == pytest.approx(expected / expected.sum(), abs=0.003)
    weights = sample.importance_weights(100, 1.0)
    assert ((weights > 0) & (weights <= 1)).all()


def test_an_exponent_of_zero_samples_uniformly():
    assert np.bincount(shard_with([0, 1, 1e8, 5], priority_exponent=0).sample(400).ids).tolist() == [100] * 4


def test_importance_weights_are_relative_to_the_smallest_priority_of_their_own_batch():
    sample = Sample(0, np.arange(4), numbered(0, 4, [1, 4, 1600, 100]))
    assert sample.importance_weights(2, 0.5).tolist() == [1, 0.5, 0.25, 1]


def test_the_later_of_two_priorities_for_one_id_holds():
    shard = shard_with([1, 1])
    update(shard, [0, 1, 0], [500, 2, 3])
    assert stored_priorities(shard) == pytest.approx([3, 2])


def test_an_update_for_an_evicted_item_does_not_reach_the_item_in_its_slot():
    shard = shard_with([1, 1], capacity=2)
    shard.insert(numbered(2, 2), "second", 0)
    update(shard, [0, 3], [500, 7])
    assert stored_priorities(shard) == pytest.approx([1, 7])
    assert shard.stats().counters["dropped_priorities"] == 1


def test_an_update_from_before_a_restart_is_dropped_and_counted():
    sample, restarted = shard_with([1, 1]).sample(2), shard_with([1, 1])
    restarted.update_priorities(sample.update([500, 500]))
    assert stored_priorities(restarted) == pytest.approx([1, 1])
    assert restarted.stats().counters["dropped_priorities"] == 2


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0, 1e300])
def test_one_bad_priority_refuses_the_whole_request(bad):
    shard = shard_with([1, 1])
    good, spoilt = (PriorityUpdate(shard.incarnation, np.arange(2), np.array([5.0, p])) for p in (5.0, bad))
    with pytest.raises(ValueError, match="priorities"):
        shard.sample(1, updates=[good, spoilt])
    with pytest.raises(ValueError, match="priorities"):
        shard.insert(numbered(2, 2, [1, bad]), "second", 0)
    assert stored_priorities(shard) == pytest.approx([1, 1])


def test_updates_apply_even_when_the_sample_must_wait():
    shard = shard_with([1, 1], min_size=50)
    answer = shard.sample(1, updates=[PriorityUpdate(shard.incarnation, np.array([1]), np.array([4.0]))])
    assert isinstance(answer, NotYet)
    assert stored_priorities(shard) == pytest.approx([1, 4])


def test_a_dump_restores_past_the_limiter_and_earns_no_samples():
    source, target = shard_with([1, 2]), Shard(SPEC, capacity=100, samples_per_insert=4)
    source.insert(numbered(2, 2, [3, 4]), "second", 0)
    for sequence, block in enumerate(stored_blocks(source)):
        assert target.insert(block, "restorer", sequence, Admission.RESTORED) is None
    assert stored_numbers(target) == [0, 1, 2, 3]
    assert stored_priorities(target) == pytest.approx([1, 2, 3, 4])
    assert isinstance(target.sample(1), NotYet)
    assert "inserted_steps" not in target.stats().counters


@pytest.mark.parametrize("part", ["pool", "column"])
def test_a_sample_too_large_for_a_message_is_refused_and_spends_no_credit(part):
    big, field = (
        {"x": np.random.default_rng(0).integers(256, size=(1, 1 << 20), dtype=np.uint8)},
        Field("uint8", (1 << 20,)),
    )
    if part == "pool":
        spec, block = ReplaySpec({"x": field}, {}, ("now",)), Block.encode(big, {"x": [[0]]}, {}, [1])
    else:
        spec, block = ReplaySpec({}, {"x": field}), Block.encode({}, {}, big, [1])
    shard = Shard(spec, capacity=2, samples_per_insert=300)
    for sequence in range(2):
        shard.insert(block, "writer", sequence)
    with pytest.raises(ValueError, match="ask for fewer"):
        shard.sample(300)
    assert len(shard.sample(1).ids) == 1


@pytest.mark.parametrize(
    "setting", [{"min_size": 11}, {"min_size": 0}, {"samples_per_insert": 0}, {"priority_exponent": -1}]
)
def test_an_impossible_setting_is_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Shard(SPEC, capacity=10, **setting)
