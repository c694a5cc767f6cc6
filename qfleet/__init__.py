"""Distributed DQN training. Names are imported on first use, so that light commands stay quick."""

import importlib
from typing import TYPE_CHECKING, Any

from qfleet_core.errors import RunFailed, UsageError

if TYPE_CHECKING:
    from qfleet.api import check, resume, start, train, train_seeds
    from qfleet.control import Run, Status
    from qfleet.exporting import export
    from qfleet.policy import Policy, load_policy
    from qfleet.scoring import Score, evaluate
    from qfleet.video import record_video

_MODULES = {
    "api": ["check", "resume", "start", "train", "train_seeds"],
    "control": ["Run", "Status"],
    "exporting": ["export"],
    "policy": ["Policy", "load_policy"],
    "scoring": ["Score", "evaluate"],
    "video": ["record_video"],
}
__all__ = [
    "Policy",
    "Run",
    "RunFailed",
    "Score",
    "Status",
    "UsageError",
    "check",
    "evaluate",
    "export",
    "load_policy",
    "record_video",
    "resume",
    "start",
    "train",
    "train_seeds",
]


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"qfleet.{module}"), name)
    raise AttributeError(f"module 'qfleet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
