"""The named recipes. Each is a YAML file here whose first line says what it is for."""

import difflib
from pathlib import Path

from qfleet_core.errors import UsageError

FOLDER = Path(__file__).parent


def names() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.yaml"))


def path(name: object) -> Path:
    if name not in names():
        raise UsageError(f"there is no preset {name}{suggestion(str(name))}")
    return FOLDER / f"{name}.yaml"


def summary(name: str) -> str:
    return path(name).read_text(encoding="utf-8").splitlines()[0].removeprefix("# ")


def suggestion(name: str) -> str:
    close = difflib.get_close_matches(name.lower(), names(), 1)
    return f"; did you mean {close[0]}?" if close else f"; the presets are: {', '.join(names())}"
