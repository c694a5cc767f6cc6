"""A shop that restocks one product, and the base-stock rule that a learned policy has to beat.

qfleet train examples/inventory.yaml --run-dir runs/inventory
python examples/inventory.py runs/inventory [EPISODES]
"""

import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Observation = dict[str, Any]
Rule = Callable[[Observation], int]

MEAN_DEMAND = (2, 2, 3, 3, 5, 8, 5)  # Monday to Sunday
PRICE, UNIT_COST, HOLDING_COST = 5.0, 2.0, 0.4


class Inventory(gym.Env):
    """Each morning the oldest order arrives and a new one is placed. Demand that finds no stock is lost.

    The action is the number of units to order. Stock and open orders together must fit in the storeroom, and the
    observation's `action_mask` says which orders do.
    """

    def __init__(self, storeroom: int = 24, largest_order: int = 10, lead_days: int = 2, days: int = 56) -> None:
        self.storeroom, self.lead_days, self.days = storeroom, lead_days, days
        self.orders = np.arange(largest_order + 1)
        self.action_space = spaces.Discrete(len(self.orders))
        self.observation_space = spaces.Dict(
            {
                "stock": spaces.Box(0, storeroom, (1,), np.float32),
                "on_order": spaces.Box(0, largest_order, (lead_days,), np.float32),
                "weekday": spaces.Discrete(7),
                "action_mask": spaces.MultiBinary(len(self.orders)),
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self.day, self.stock, self.on_order = 0, self.storeroom // 4, [0] * self.lead_days
        return self._observe(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not 0 <= action <= self._room():
            raise ValueError(f"an order of {action} does not fit: there is room for {self._room()}")
        self.stock += self.on_order.pop(0)
        self.on_order.append(int(action))
        demand = self.np_random.poisson(MEAN_DEMAND[self.day % 7])
        sold = min(self.stock, demand)
        self.stock -= sold
        self.day += 1
        profit = PRICE * sold - UNIT_COST * action - HOLDING_COST * self.stock
        return self._observe(), float(profit), False, self.day >= self.days, {"lost_sales": demand - sold}

    def _room(self) -> int:
        return self.storeroom - self.stock - sum(self.on_order)

    def _observe(self) -> Observation:
        return {
            "stock": np.array([self.stock], np.float32),
            "on_order": np.array(self.on_order, np.float32),
            "weekday": self.day % 7,
            "action_mask": (self.orders <= self._room()).view(np.int8),
        }


def base_stock(level: int) -> Rule:
    """Order whatever brings stock plus open orders back to `level`."""

    def order(observation: Observation) -> int:
        shortfall = level - observation["stock"][0] - observation["on_order"].sum()
        return int(max(0, min(shortfall, observation["action_mask"].sum() - 1)))

    return order


def mean_profit(rule: Rule, episodes: int) -> float:
    """Every rule meets the same demand."""
    env, total = Inventory(), 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, profit, _, over, _ = env.step(rule(observation))
            total += profit
    return total / episodes


def best_base_stock(episodes: int) -> tuple[float, int]:
    """The profit and the level of the best rule, chosen on the very episodes that score it."""
    return max((mean_profit(base_stock(level), episodes), level) for level in range(Inventory().storeroom + 1))


if __name__ == "__main__":
    import qfleet

    policy, episodes = qfleet.load_policy(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 200
    print("best base-stock rule: {:.1f} (level {})".format(*best_base_stock(episodes)))
    print(f"learned policy: {mean_profit(policy.act, episodes):.1f}")
