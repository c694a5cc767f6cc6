"""Waits for the supervisor to end, however it ends, then kills its private Ray and removes Ray's files.

Run as a script with the directory as its argument. It is the leader of the process group that Ray is started in.
"""

import contextlib
import os
import shutil
import signal
import sys
import time


def main(directory: str) -> None:
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpid()
    if child := os.fork():
        os.waitpid(child, 0)
        return
    os.setsid()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    time.sleep(0.05)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
