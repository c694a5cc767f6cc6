"""References to the user's own code: `file.py:Name`, or `module:Name` for what is installed."""

import hashlib
import importlib
import importlib.util
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path

IMPORTING: ContextVar[str | None] = ContextVar("IMPORTING", default=None)
"""The file or module whose top-level code is running on a reference's behalf."""
FAILURES = Exception, SystemExit
"""How the user's code can fail. A sys.exit(0) in it must not pass for success."""
LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())

_imported: dict[Path, ModuleType] = {}
_module_names: set[str] = set()


def split(reference: str) -> tuple[Path, str] | None:
    """The file and the name in it, or None when the text is not a reference to a file."""
    file, _, name = reference.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def is_installed(path: str | Path) -> bool:
    return any(Path(path).is_relative_to(folder) for folder in LIBRARIES)


def anchor(reference: str, directory: Path) -> str:
    """The reference as a process with another folder and search path can follow it. Other text stays as it is.

    A file becomes absolute, and a module that is not installed becomes its file.
    """
    if parts := split(reference):
        return f"{(directory / user_path(parts[0])).resolve()}:{parts[1]}"
    module, _, name = reference.rpartition(":")
    if all(part.isidentifier() for part in module.split(".")):
        for folder in directory, *(Path(entry).resolve() for entry in (".", *sys.path)):
            stem = folder.joinpath(*module.split("."))
            for file in stem / "__init__.py", stem.with_suffix(".py"):
                if file.is_file() and not is_installed(file):
                    return f"{file.resolve()}:{name}"
    return reference


def root(file: Path) -> Path:
    """The folder from which a file is imported: its own, or the one above the packages that hold it."""
    return next((folder for folder in file.parents if not (folder / "__init__.py").is_file()), file.parent)


def module_of(reference: str) -> ModuleType:
    where = reference.rpartition(":")[0]
    if (file := Path(where)) in _imported:
        return _imported[file]
    if split(reference) and not file.is_file():
        raise UsageError(f"{reference}: there is no file {file}")
    token, known = IMPORTING.set(where), set(sys.modules)
    try:
        if split(reference):
            return _imported.setdefault(file, _import(file.resolve()))
        return importlib.import_module(where)
    except FAILURES as error:
        raise UsageError(f"{where} could not be imported: {explain(error)}") from error
    finally:
        IMPORTING.reset(token)
        if split(reference):
            beside = root(file.resolve())
            _module_names.update(name for name in sys.modules.keys() - known if _lies_in(sys.modules[name], beside))


def _lies_in(module: ModuleType, folder: Path) -> bool:
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return file.endswith(".py") and Path(file).is_relative_to(folder) and not is_installed(file) and not _is_ours(file)


def _is_ours(file: str) -> bool:
    packages = Path(file).relative_to(root(Path(file))).parts
    return packages[0] in ("qfleet", "qfleet_actor", "qfleet_core", "qfleet_learner", "qfleet_replay")


def _import(file: Path) -> ModuleType:
    # Last on the search path, so that the user's random.py shadows nothing, yet their files find each other.
    sys.path += [
        folder for folder in dict.fromkeys(map(str, (root(file), file.parent, Path.cwd()))) if folder not in sys.path
    ]
    importlib.invalidate_caches()
    top, *inner = (part for part in file.relative_to(root(file)).with_suffix("").parts if part != "__init__")
    top_file = file if root(file) == file.parent else root(file) / top / "__init__.py"
    found = importlib.util.find_spec(top) if top.isidentifier() and top != "__main__" else None
    if not (found and found.origin and Path(found.origin).resolve() == top_file):
        top = f"_qfleet_user_{hashlib.sha256(bytes(top_file)).hexdigest()[:12]}"  # its own name is taken
        if top not in sys.modules:
            _execute(top_file, top)
    return importlib.import_module(".".join([top, *inner]))


def _execute(file: Path, name: str) -> None:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def forget() -> None:
    """Have references read their files again, as a new process would. A long-lived caller may have edited them."""
    _imported.clear()
    while _module_names:
        sys.modules.pop(_module_names.pop(), None)


def load(reference: str) -> Any:
    where, _, name = reference.rpartition(":")
    if not where:
        raise UsageError(f"{reference} should name a file and something in it, as file.py:name does")
    module = module_of(reference)
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UsageError(f"{where} defines no {name!r}; it defines: {', '.join(own) or 'nothing'}")
    return getattr(module, name)


def explain(error: BaseException) -> str:
    """One line for an exception from the user's code, with the innermost place outside any library."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<frozen")]
    own = [frame for frame in frames if not is_installed(frame.filename) and not _is_ours(frame.filename)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
    return f"{kind}{' '.join(str(error).split())}{place}"


@contextmanager
def blaming(
    what: str, *, cause: Callable[[BaseException], str] = explain, kind: type[Exception] = UsageError
) -> Iterator[None]:
    """Turns a failure of the user's code into one line that starts with `what`. A UsageError already is one."""
    try:
        yield
    except UsageError:
        raise
    except FAILURES as error:
        raise kind(f"{what}: {cause(error)}") from error
