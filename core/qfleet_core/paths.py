"""Paths as users give them."""

import os
from pathlib import Path

from qfleet_core.errors import UsageError


def user_path(given: object) -> Path:
    """With `~` expanded as a shell does it, which leaves the name of an unknown user as it is."""
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"expected a path, and got {given!r}")
    return Path(os.path.expanduser(given))  # noqa: PTH111
