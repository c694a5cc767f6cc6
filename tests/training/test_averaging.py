import numpy as np

from qfleet_actor.averaging import Averaged
from qfleet_core.records import Version, Weights

CONSTANT = np.float32([87.1, 1e-3])


class Drifting:
    """A learner whose one weight is its count of updates."""

    version = Version(1, 0)

    def __call__(self, have):
        steps = self.version.learner_steps
        arrays = {"weight": np.array(steps, np.float32), "mean": CONSTANT, "count": np.array(steps)}
        return None if have == self.version else Weights(self.version, arrays)


def followed(span, steps):
    averaged = Averaged(learner := Drifting(), span)
    for step in range(1, steps + 1):
        learner.version = Version(1, step)
        averaged.collect(step)
    return learner, averaged


def test_only_recent_weights_are_averaged_and_constants_stay_exact():
    learner, averaged = followed(80, 1005)
    weights = averaged(None)
    assert weights.version == learner.version
    assert weights.arrays["weight"] == np.float32(np.mean([*range(930, 1001, 10), 1005]))
    assert weights.arrays["count"] == 1005
    assert np.array_equal(weights.arrays["mean"], CONSTANT)
    assert averaged(learner.version) is None


def test_a_span_of_zero_gives_the_newest_weights():
    assert followed(0, 100)[1](None).arrays["weight"] == 100


def test_a_replaced_learners_weights_are_not_mixed_with_its_predecessors():
    learner, averaged = followed(80, 1000)
    learner.version = Version(2, 990)
    assert averaged(None).arrays["weight"] == 990
