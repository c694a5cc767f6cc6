"""The mean of the learner's recent weights. It has less of the updates' noise, so it often plays better."""

from collections import deque

import numpy as np

from qfleet_core.records import Version, Weights, WeightSource

VERSIONS = 8


class Averaged:
    """A WeightSource for the mean of a few versions from the last `span` updates. With 0, it gives the newest."""

    def __init__(self, source: WeightSource, span: int) -> None:
        self._source, self._span = source, span
        self._recent: deque[Weights] = deque(maxlen=VERSIONS)
        self._collected_at = 0

    def collect(self, learner_steps: int) -> None:
        """Call this often, with the learner's count of updates."""
        if self._span and abs(learner_steps - self._collected_at) * VERSIONS >= self._span:
            self._collected_at = learner_steps
            if weights := self._source(self._recent[-1].version if self._recent else None):
                self._recent.append(weights)

    def __call__(self, have: Version | None) -> Weights | None:
        if not (newest := self._source(have)):
            return None
        incarnation, steps = newest.version
        since = Version(incarnation, steps - self._span)
        earlier = [weights.arrays for weights in self._recent if since <= weights.version < newest.version]
        # As a sum of differences, which leaves input statistics exactly as they are.
        means = {
            name: np.asarray(array + sum(other[name] - array for other in earlier) / (len(earlier) + 1))
            for name, array in newest.arrays.items()
            if earlier and array.dtype.kind == "f"
        }
        return Weights(newest.version, newest.arrays | means)
