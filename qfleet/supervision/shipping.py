"""Carries the user's own files to nodes that do not have them."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from qfleet_core import references
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.records import Kind

MAX_CODE_BYTES = 100 << 20
CHUNK_BYTES = 32 << 20
Parcel = dict[Path, list[Any]]
"""Each file's chunks, as references into a store that every node can read."""


def code_files(config: Config) -> set[Path]:
    """Each file that the config names, the Python files and packages beside it, and `env.files`."""
    named = [file for file, _ in filter(None, map(references.split, config.references()))]
    folders = {folder for file in named for folder in (file.parent, references.root(file))}
    packages = [marker.parent for folder in folders for marker in folder.glob("*/__init__.py")]
    files = _files(*(folder.glob("*.py") for folder in folders), *(package.rglob("*.py") for package in packages))
    for pattern in config.env.files:
        relative = pattern and not Path(pattern).is_absolute()
        if not (found := relative and _files(*(folder.glob(pattern) for folder in folders))):
            raise UsageError(f"env.files has {pattern!r}, which matches no file relative to your own .py files")
        files |= found
    if (size := sum(file.stat().st_size for file in files)) > MAX_CODE_BYTES:
        raise UsageError(
            f"the files to ship come to {size >> 20} MiB, over the limit of {MAX_CODE_BYTES >> 20}; "
            "take large data out of env.files and put it on the nodes"
        )
    return files


def _files(*groups: Iterable[Path]) -> set[Path]:
    """Links keep their own names, which are what the user's code imports and opens."""
    return {Path(os.path.normpath(path)) for group in groups for path in group if path.is_file()}


def pack(config: Config, store: Callable[[bytes], Any]) -> dict[Kind, Parcel]:
    """What each kind of role needs. Demonstrations, of any size, go to the learner alone."""

    def parcel(files: set[Path]) -> Parcel:
        return {file: list(map(store, _chunks(file))) for file in files}

    code, demos = parcel(code_files(config)), {}
    if config.demos.path:
        demos = parcel(_files([path := Path(config.demos.path)], path.rglob("*")))
    return {"shard": {}, "actor": code, "evaluator": code, "learner": code | demos}


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as source:
        while chunk := source.read(CHUNK_BYTES):
            yield chunk


def unpack(parcel: Parcel, fetch: Callable[[Any], bytes], root: Path, config: Config) -> Config:
    """Copy the parcel under `root`, and return the config with its paths pointing there."""
    for path, chunks in parcel.items():
        copy = Path(f"{root}{path}")
        copy.parent.mkdir(parents=True, exist_ok=True)
        with copy.open("wb") as file:
            file.writelines(map(fetch, chunks))
    demos = config.demos.model_copy(update={"path": config.demos.path and f"{root}{config.demos.path}"})
    moved = config.with_references(lambda name: f"{root}{name}" if references.split(name) else name)
    return moved.model_copy(update={"demos": demos})
