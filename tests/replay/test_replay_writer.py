import pytest
from replay_samples import SPEC, numbered, stored_numbers

from qfleet_core.meter import Meter
from qfleet_replay.calls import NotYet, Unreachable
from qfleet_replay.shard import Shard
from qfleet_replay.writer import Writer


class Faulty(Shard):
    def __init__(self, *faults):
        super().__init__(SPEC, capacity=100)
        self.faults = list(faults)

    def insert(self, *arguments):
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, NotYet):
            return fault
        if fault != "request lost":
            super().insert(*arguments)
        if fault:
            raise Unreachable
        return None


def write(shards, count):
    writer = Writer(1, Meter(), clock=lambda: 0.0)
    for number in range(count):
        assert writer.offer(numbered(number, 1), shards) == 0
    return {name: stored_numbers(shard) for name, shard in shards.items()}


def test_blocks_rotate_from_the_first_shard_given():
    assert write({"a": Faulty(), "b": Faulty(), "c": Faulty()}, 4) == {"a": [2], "b": [0, 3], "c": [1]}


@pytest.mark.parametrize("faults", [[NotYet(5)], ["request lost"] * 2])
def test_a_refusing_or_silent_shard_is_passed_over_and_left_alone(faults):
    assert write({"a": Faulty(), "b": Faulty(*faults)}, 3) == {"a": [0, 1, 2], "b": []}


def test_a_lost_reply_neither_doubles_nor_loses_the_block():
    assert write({"a": Faulty(), "b": Faulty("reply lost")}, 2) == {"a": [1], "b": [0]}


def test_when_all_refuse_the_wait_is_the_shortest_advised():
    shards = {"a": Faulty(NotYet(5)), "b": Faulty(NotYet(2))}
    assert Writer(0, Meter(), clock=lambda: 0.0).offer(numbered(0, 1), shards) == 2


def test_with_no_shard_the_block_is_kept():
    assert Writer(0, Meter()).offer(numbered(0, 1), {}) > 0
