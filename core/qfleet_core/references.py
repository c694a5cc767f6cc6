"""`file.py:Name` references to the user's own code."""

import hashlib
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from qfleet_core.errors import UsageError


def split(reference: str) -> tuple[Path, str] | None:
    """The file and the name in it, or None when the text is not a reference to a file."""
    file, _, name = reference.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def anchor(reference: str, directory: Path) -> str:
    """The reference with its file made absolute. Other text is returned as it is."""
    parts = split(reference)
    return f"{(directory / parts[0].expanduser()).resolve()}:{parts[1]}" if parts else reference


def load(reference: str) -> Any:
    parts = split(reference)
    assert parts is not None
    file, name = parts
    if not file.is_file():
        raise UsageError(f"{reference}: there is no file {file}")
    # The name is private so that a file called env.py or random.py shadows nothing.
    module_name = f"_qfleet_user_{file.stem}_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    if module_name not in sys.modules:
        _import(file, module_name)
    module = sys.modules[module_name]
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module_name]
        raise UsageError(f"{file} defines no {name!r}; it defines: {', '.join(classes) or 'nothing'}")
    return getattr(module, name)


def _import(file: Path, module_name: str) -> None:
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(module_name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        del sys.modules[module_name]
        raise UsageError(f"{file} could not be imported: {explain(error)}") from error


def explain(error: BaseException) -> str:
    """One line for an exception from the user's code, with the innermost place outside any library."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not any(part in f.filename for part in ("site-packages", "qfleet_", "<frozen"))]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"


def name(thing: Any) -> str:
    """The reference by which another process finds this class or function. Text is returned as it is."""
    if isinstance(thing, str):
        return thing
    file = getattr(sys.modules.get(getattr(thing, "__module__", "")), "__file__", None)
    if not file or not getattr(thing, "__qualname__", "<").isidentifier():
        raise UsageError(
            f"{thing!r} cannot be imported by the run's processes; pass a class defined at the top level of a .py file"
        )
    return f"{Path(file).resolve()}:{thing.__qualname__}"
