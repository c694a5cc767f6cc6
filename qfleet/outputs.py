"""What exports and videos share: optional libraries, and files that appear whole or not at all."""

import importlib.util
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not importlib.util.find_spec(module)]:
        raise UsageError(f"{missing[0]} is not installed; it comes with: pip install 'qfleet[{extra}]'")


@contextmanager
def replacing(output: str | os.PathLike[str], *suffixes: str) -> Iterator[Path]:
    """A path to write to, which takes the place of `output` only if the block succeeds."""
    path = user_path(output)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"{path} should be a file whose name ends in {' or '.join(suffixes)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".qfleet-", dir=path.parent)
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from None
    with scratch as folder:
        yield (partial := Path(folder, f"partial{path.suffix.lower()}"))
        partial.replace(path)
