"""A Ray instance for one run: on loopback only, silent to the outside, and gone when the run is.

Ray's own defaults listen on every interface, query cloud metadata addresses and report usage. Some of that can
only be turned off through private names, and they are all in this file.
"""

import functools
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from qfleet.supervision import janitor
from qfleet_core import machine

LONGEST_TEMP_ROOT = 20  # Ray's socket paths must fit in 107 bytes
ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback listeners, and no probe for an outside address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # the learner sees the GPUs that this process sees
    "RAY_OBJECT_STORE_ALLOW_SLOW_STORAGE": "1",
    "RAY_process_group_cleanup_enabled": "0",  # workers stay in the janitor's group
    "RAY_worker_niceness": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "OPENBLAS_NUM_THREADS": "1",
}


@contextmanager
def private_ray() -> Iterator[None]:
    assert "ray" not in sys.modules, "Ray reads its settings as it is imported"
    os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray
    from ray._private import node, services

    root = tempfile.gettempdir()
    directory = tempfile.mkdtemp(prefix="qfleet-", dir=root if len(root.encode()) <= LONGEST_TEMP_ROOT else "/tmp")
    # Workers get settings through the environment, and the janitor's pipe closes only when this process ends.
    command = [sys.executable, "-I", "-S", janitor.__file__, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as sweeper:
        with (
            mock.patch.multiple(node.Node, start_api_server=mock.DEFAULT, start_monitor=mock.DEFAULT),
            mock.patch.object(node.Node, "start_log_monitor"),
            mock.patch.object(
                services, "ConsolePopen", functools.partial(services.ConsolePopen, process_group=sweeper.pid)
            ),
        ):
            ray.init(
                address="local",
                num_cpus=0,
                num_gpus=0,
                object_store_memory=min(2 << 30, machine.memory_bytes() // 4),
                include_dashboard=False,
                log_to_driver=False,
                logging_level="error",
                _temp_dir=directory,
            )
        try:
            yield
        finally:
            ray._private.worker.disconnect(exiting_interpreter=True)
            # The janitor is quicker and surer than Ray's own shutdown, which leaves its agents running.
            sweeper.communicate()
            ray.shutdown()
