"""Running qfleet inside the tests' own process, which saves its start."""

from contextlib import contextmanager

import torch

from qfleet.supervision import session


@contextmanager
def restoring_torch():
    """A run in this process changes these."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def supervise(run, launch):
    with restoring_torch():
        session.supervise(run, launch)
    return run
