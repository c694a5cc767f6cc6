"""Does bfloat16 act like float32? One trained run's weights play in both. Prints a Markdown table."""

import argparse
from contextlib import closing

import numpy as np

import qfleet
from benchmarks import compare
from qfleet_actor.episodes import Player, finish, spread
from qfleet_core.predictor import Predictor
from qfleet_core.specs import Arrays


class Shadowed(Predictor):
    """Counts the observations on which `other` would have chosen the same action."""

    other: Predictor
    same = seen = 0

    def q_values(self, observation: Arrays) -> np.ndarray:
        q = super().q_values(observation)
        self.same += int((q.argmax(axis=1) == self.other.q_values(observation).argmax(axis=1)).sum())
        self.seen += len(q)
        return q


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="the directory of a run with a feed-forward image network")
    parser.add_argument("--episodes", type=int, default=16)
    args = parser.parse_args()
    policy, rows = qfleet.load_policy(args.run, "best"), {}
    for precision in "float32", "bfloat16":
        predictor = Shadowed(policy.config.network.model_copy(update={"precision": precision}), policy.spec)
        predictor.network.load_state_dict(policy.predictor.network.state_dict())
        predictor.version, predictor.other = policy.predictor.version, policy.predictor
        with closing(Player(policy.config, policy.spec, spread(args.episodes), np.random.default_rng(0))) as player:
            score = finish(player.play(predictor, args.episodes)).mean
        rows[precision] = {"score": score, "same": 100 * predictor.same / predictor.seen, "seen": predictor.seen}
    print(compare.table(rows, {"score": "score", "same": "% of actions as in float32", "seen": "observations"}))


if __name__ == "__main__":
    main()
