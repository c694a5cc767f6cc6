"""Hand-written controllers to record: qfleet record cartpole --policy examples/teachers.py:cartpole -o log.npz"""

import numpy as np


def cartpole(observation: np.ndarray) -> int:
    """Push toward where the pole is falling, leaning a little toward the centre."""
    return int(observation @ [0.05, 0.2, 3.0, 1.0] > 0)


def mountain_car(observation: np.ndarray) -> int:
    """Push the way the car is going. From rest, go toward the valley's far side."""
    position, velocity = observation
    if velocity == 0:
        return 2 if position < -0.48 else 0
    enough_height = position < -0.9
    return 2 if velocity > 0 or enough_height else 0


def lunar_lander(observation: np.ndarray) -> int:
    """The controller that ships with the env."""
    from gymnasium.envs.box2d import lunar_lander

    return int(lunar_lander.heuristic(lunar_lander.LunarLander(), observation))
