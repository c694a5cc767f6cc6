import math

import numpy as np
import pytest

from qfleet_replay.sum_tree import SumTree


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 9, 100, 1025])
def test_each_slot_owns_a_share_of_the_line_equal_to_its_weight(size):
    rng, tree, twin = np.random.default_rng(size), SumTree(size), [0] * size
    for _ in range(30):
        slots = rng.integers(size, size=rng.integers(0, 2 * size + 1))
        weights = rng.integers(0, 5, len(slots))
        tree.set(slots, weights.astype(float))
        for slot, weight in zip(slots, weights, strict=True):
            twin[slot] = weight
        assert tree.get(np.arange(size)).tolist() == twin
        assert tree.total == sum(twin)
        if total := sum(twin):
            found = tree.find((np.arange(total) + 0.5) / total)
            assert np.bincount(found, minlength=size).tolist() == twin


def test_a_million_updates_over_sixteen_decades_leave_no_drift_and_no_empty_slot_drawn():
    rng, tree, filled = np.random.default_rng(0), SumTree(1000), np.arange(100, 400)
    edges = [0.0, np.nextafter(1, 0), 1.0]
    for _ in range(1000):
        tree.set(rng.choice(filled, 1000), 10 ** rng.uniform(-8, 8, 1000))
        assert tree.get(tree.find(np.r_[edges, rng.random(30)])).all()
    tree.set(filled, np.full(len(filled), 1e-8))
    assert tree.total == pytest.approx(math.fsum([1e-8] * len(filled)), rel=1e-12, abs=0)
