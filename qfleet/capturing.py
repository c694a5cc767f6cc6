"""References for the classes and functions that a caller hands over, by which a run's processes import them.

What a notebook, a function body or a script without a `__main__` guard defines cannot be imported, or not without
running the whole script again. Its source is copied into a module instead, with everything that it uses.
"""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from qfleet_core import references
from qfleet_core.errors import UsageError

HEADER = "from __future__ import annotations\n"
REMEDY = "define it at the top level of a .py file, and import it from there"


class Capture:
    """`file` is where the copied source is to be written."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._named: dict[str, Any] = {}
        self._imports = ["import pathlib, sys", "import numpy"]
        self._values: list[str] = []
        self._definitions: list[str] = []
        self._pending: deque[tuple[str, Any]] = deque()

    def reference(self, thing: Any) -> str:
        if isinstance(thing, str):
            return thing
        if not isinstance(thing, type | FunctionType):
            raise UsageError(
                f"{thing!r} is an object, and each of the run's processes makes its own; "
                "pass its class, with the arguments in env.kwargs or network.kwargs"
            )
        if module := _home(thing):
            file = getattr(module, "__file__", None) or ""
            installed = not file.endswith(".py") or references.is_installed(file)
            return f"{module.__name__ if installed else Path(file).resolve()}:{thing.__name__}"
        if script := _guarded_script(thing):
            return f"{script}:{thing.__name__}"
        name = thing.__name__ if thing.__name__.isidentifier() else f"make_{len(self._named)}"
        self._pending.append((name, thing))
        while self._pending:
            self._add(*self._pending.popleft())
        parts = [HEADER, "\n".join(dict.fromkeys(self._imports)), *self._values, *self._definitions]
        self._file.parent.mkdir(exist_ok=True)
        self._file.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
        return f"{self._file}:{name}"

    def _add(self, name: str, value: Any) -> None:
        if name in self._named:
            if self._named[name] is not value:
                raise UsageError(f"two things are called {name}, as after a cell is run again; run what uses it again")
            return
        self._named[name] = value
        if isinstance(value, ModuleType):
            self._import(value, f"import {value.__name__} as {name}")
        elif module := _home(value):
            self._import(module, f"from {module.__name__} import {value.__name__} as {name}")
        elif isinstance(value, type | FunctionType):
            self._define(name, value)
        else:
            self._values.append(f"{name} = {_expression(name, value)}")

    def _import(self, module: ModuleType, statement: str) -> None:
        if (file := getattr(module, "__file__", None)) and not references.is_installed(file):
            self._imports.append(f"sys.path.append({str(Path(file).resolve().parents[_depth(module)])!r})")
        self._imports.append(statement)

    def _define(self, name: str, thing: Any) -> None:
        node = _definition(thing)
        source = f"{name} = {ast.unparse(node)}" if isinstance(node, ast.Lambda) else ast.unparse(node)
        scope = _scope(thing)
        for used, at_once in _used_names(symtable.symtable(HEADER + source, name, "exec")):
            if used in scope and not used.startswith("__"):
                if at_once:
                    self._add(used, scope[used])
                else:
                    self._pending.append((used, scope[used]))
            elif at_once and used not in vars(builtins):
                raise UsageError(f"{name} uses {used}, which cannot be found any more; {REMEDY}")
        alias = "" if isinstance(node, ast.Lambda) or name == thing.__name__ else f"\n{name} = {thing.__name__}"
        self._definitions.append(source + alias)


def _depth(module: ModuleType) -> int:
    return module.__name__.count(".") + hasattr(module, "__path__")


def _home(thing: Any) -> ModuleType | None:
    """The module from which any process can import this."""
    name = getattr(thing, "__module__", None) or "__main__"
    importable = name != "__main__" and getattr(module := sys.modules.get(name), "__spec__", None)
    return module if importable and getattr(module, getattr(thing, "__name__", ""), None) is thing else None


def _guarded_script(thing: Any) -> Path | None:
    """The running script, if it defines this at its top level and is now inside `if __name__ == "__main__"`."""
    main, name = vars(sys.modules["__main__"]), thing.__name__
    if not main.get("__file__", "").endswith(".py") or main.get(name) is not thing:
        return None
    statements = ast.parse("".join(linecache.getlines(main["__file__"]))).body
    frames = inspect.getouterframes(sys._current_frames()[threading.main_thread().ident or 0], 0)
    line = next((frame.lineno for frame in reversed(frames) if frame.frame.f_globals is main), 0)
    guards = [node for node in statements if isinstance(node, ast.If) and "__name__" in ast.unparse(node.test)]
    guarded = any(guard.lineno <= line <= (guard.end_lineno or 0) for guard in guards)
    defined = name in [getattr(node, "name", None) for node in statements]
    return Path(main["__file__"]).resolve() if guarded and defined else None


def _functions(thing: Any) -> list[FunctionType]:
    """A function itself, or the methods written in a class's body."""
    members = vars(thing).values() if isinstance(thing, type) else [thing]
    functions = (inspect.unwrap(getattr(member, "fget", member)) for member in members)
    return [f for f in functions if isinstance(f, FunctionType) and f.__code__.co_qualname == f.__qualname__]


def _definition(thing: Any) -> ast.AST:
    codes = [f.__code__ for f in _functions(thing) if f.__qualname__.startswith(thing.__qualname__)]
    # A class with no methods has no code to say where it was written, so the newest of its name is taken.
    home = getattr(sys.modules.get(thing.__module__), "__file__", None)
    for file in [codes[0].co_filename] if codes else [home] if home else [*reversed(linecache.cache), "<string>"]:
        found = [node for node in _nodes(file) if getattr(node, "name", "<lambda>") == thing.__name__]
        if codes:
            found = [node for node in found if _holds(node, codes[0].co_firstlineno, codes[0].co_argcount)]
        if len(found) == 1:
            return found[0]
    raise UsageError(f"the source of {thing.__qualname__} cannot be found, so the run cannot import it; {REMEDY}")


def _nodes(file: str) -> Iterator[Any]:
    text = "".join(linecache.getlines(file))
    if file == "<string>" and sys.argv[:1] == ["-c"]:
        text = sys.orig_argv[-len(sys.argv)]
    with suppress(SyntaxError):  # a notebook also keeps the cells that did not compile
        yield from (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.ClassDef | ast.FunctionDef | ast.Lambda))


def _holds(node: Any, line: int, arguments: int) -> bool:
    if isinstance(node, ast.Lambda):
        return node.lineno == line and len(node.args.args) == arguments
    return min(part.lineno for part in (node, *node.decorator_list)) <= line <= node.end_lineno


def _scope(thing: Any) -> dict[str, Any]:
    scope = dict(getattr(sys.modules.get(thing.__module__), "__dict__", {}))
    for function in _functions(thing):
        if function.__module__ == thing.__module__:
            scope |= function.__globals__
    scope |= {base.__name__: base for base in getattr(thing, "__bases__", ()) if not _home(base)}
    for function in _functions(thing):
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        scope |= {name: cell.cell_contents for name, cell in cells}
    return scope


def _used_names(table: symtable.SymbolTable, at_once: bool = True) -> Iterator[tuple[str, bool]]:
    """Each outside name, and whether it is needed as the definition runs and not only when it is called."""
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name(), at_once
    for child in table.get_children():
        yield from _used_names(child, at_once and not isinstance(child, symtable.Function))


def _expression(name: str, value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        array = f"numpy.array({_expression(name, value.tolist())}, {value.dtype.name!r}).reshape({value.shape})"
        return array if isinstance(value, np.ndarray) else f"{array}[()]"
    if value is None or type(value) in (bool, int, str, bytes, range):
        return repr(value)
    if type(value) is float:
        return repr(value) if np.isfinite(value) else f"float('{value}')"
    if type(value) is dict:
        return f"{{{', '.join(f'{_expression(name, k)}: {_expression(name, v)}' for k, v in value.items())}}}"
    if type(value) in (list, tuple, set, frozenset):
        return f"{type(value).__name__}([{', '.join(_expression(name, item) for item in value)}])"
    if isinstance(value, PurePath):
        return f"pathlib.Path({str(value)!r})"
    raise UsageError(
        f"your class uses {name}, which holds a {type(value).__name__} that cannot be written as source; "
        f"make {name} inside the class, or move both to a .py file and import the class from there"
    )
