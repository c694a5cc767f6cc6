"""Carries the user's own files to nodes that do not have them."""

import atexit
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from qfleet.supervision.roles import Assignment
from qfleet_core import references
from qfleet_core.config import Config
from qfleet_core.errors import UsageError

MAX_BYTES = 100 << 20
Parcel = dict[Path, bytes]


def pack(config: Config) -> Parcel:
    """Each file that the config names, the Python files and packages beside it, and `env.files`."""
    files: set[Path] = set()
    for file, _ in filter(None, map(references.split, config.references())):
        folder = file.parent
        packages = [marker.parent for marker in folder.glob("*/__init__.py")]
        files.update(folder.glob("*.py"), *(package.rglob("*.py") for package in packages))
        files.update(path for pattern in config.env.files for path in folder.glob(pattern) if path.is_file())
    if (size := sum(file.stat().st_size for file in files)) > MAX_BYTES:
        raise UsageError(
            f"the files to ship come to {size >> 20} MiB, over the limit of {MAX_BYTES >> 20}; "
            "take large data out of env.files and put it on the nodes"
        )
    return {file.resolve(): file.read_bytes() for file in files}


def unpack(parcel: Parcel, assignment: Assignment) -> Assignment:
    """The assignment with its references pointing at a private copy of the parcel."""
    if not parcel or assignment.kind == "shard":
        return assignment
    root = Path(tempfile.mkdtemp(prefix="qfleet-code-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    for path, content in parcel.items():
        copy = root.joinpath(*path.parts[1:])
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    sys.dont_write_bytecode = True
    moved = assignment.config.with_references(lambda name: f"{root}{name}" if references.split(name) else name)
    return replace(assignment, config=moved)
