"""Value rescaling (Pohlen et al. 2018), for NumPy arrays and tensors alike.

Both are written without differences of nearly equal numbers, so small values keep their precision in float32.
"""

from typing import Any

EPSILON = 1e-3


def squash(x: Any) -> Any:
    """h(x) = sign(x) * (sqrt(|x| + 1) - 1) + EPSILON * x"""
    return x / ((abs(x) + 1) ** 0.5 + 1) + EPSILON * x


def unsquash(y: Any) -> Any:
    """The inverse of h. With u = sqrt(|x| + 1) - 1, |y| = EPSILON * u^2 + (1 + 2 * EPSILON) * u."""
    slope = 1 + 2 * EPSILON
    u = 2 * y / (slope + (slope**2 + 4 * EPSILON * abs(y)) ** 0.5)
    return u * (abs(u) + 2)
