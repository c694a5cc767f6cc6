"""A temporary folder and a process group that are gone once their owner is, however it ends.

The janitor is this file run as a script. Its standard input closes only when the owner says so or dies.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SWEEPS = 20


class Janitor:
    def __init__(self, root: str | None = None) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="qfleet-", dir=root))
        command = [sys.executable, "-I", "-S", __file__, str(self.folder)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)
        self.group = self._process.pid

    def sweep(self) -> None:
        """Kill the group and remove the folder now."""
        self._process.communicate()


def _watch(folder: Path) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    group = os.getpid()
    # The parent leads the group. The child does the work from outside it, where Ray does not kill it with a worker.
    if child := os.fork():
        os.waitpid(child, 0)
        return
    os.setsid()
    sys.stdin.buffer.read()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    for _ in range(SWEEPS):  # a dying process may still finish making a file
        time.sleep(0.03)
        shutil.rmtree(folder, ignore_errors=True)
        if not folder.exists():
            return


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
