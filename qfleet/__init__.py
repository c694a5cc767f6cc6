"""Distributed DQN training. Names are imported on first use, so that light commands stay quick."""

import importlib
from typing import TYPE_CHECKING, Any

from qfleet_core.errors import RunFailed, UsageError

if TYPE_CHECKING:
    from qfleet.api import resume, start, train
    from qfleet.control import Run, Status
    from qfleet.policy import Policy, load_policy
    from qfleet.scoring import evaluate

_MODULES = {
    "api": ["resume", "start", "train"],
    "control": ["Run", "Status"],
    "policy": ["Policy", "load_policy"],
    "scoring": ["evaluate"],
}
__all__ = [
    "Policy",
    "Run",
    "RunFailed",
    "Status",
    "UsageError",
    "evaluate",
    "load_policy",
    "resume",
    "start",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"qfleet.{module}"), name)
    raise AttributeError(f"module 'qfleet' has no attribute {name!r}")
