import importlib.util

import numba
import pytest

from qfleet_core.compiling import compiled


def test_code_is_compiled_where_no_cache_can_be_written(tmp_path, monkeypatch):
    """Files stand where the folders would go, since permissions do not stop root."""
    for blocked in "__pycache__", "home":
        (tmp_path / blocked).touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (source := tmp_path / "loops.py").write_text("def double(x):\n    return 2 * x\n")
    spec = importlib.util.spec_from_file_location("loops", source)
    spec.loader.exec_module(loops := importlib.util.module_from_spec(spec))
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(loops.double, cache=True)
    assert compiled(loops.double)(21) == 42
