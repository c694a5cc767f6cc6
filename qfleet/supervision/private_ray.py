"""A Ray instance for one run: on loopback only, silent to the outside, and gone when the run is.

Ray's own defaults listen on every interface, query cloud metadata addresses and report usage. Some of that can
only be turned off through private names, and they are all in this file.
"""

import logging
import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from qfleet.supervision.janitor import Janitor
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
# The raylet must have two agents alive, for metrics and runtime envs. A run uses neither, so idle processes stand in.
AGENT_COMMANDS = "--dashboard_agent_command", "--runtime_env_agent_command"
AGENT_PORTS = (
    "--metrics-agent-port",
    "--metrics_export_port",
    "--dashboard_agent_listen_port",
    "--runtime_env_agent_port",
)
IDLE_COMMAND = 'sh -c "exec sleep 2147483647"'


@contextmanager
def private_ray() -> Iterator[None]:
    assert "ray" not in sys.modules, "Ray reads its settings as it is imported"
    os.environ.update(ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    root = tempfile.gettempdir()
    janitor = Janitor(root if len(root.encode()) <= LONGEST_TEMP_ROOT else "/tmp")
    with ExitStack() as stack:  # unwinds from the last line up
        stack.callback(janitor.sweep)
        stack.callback(_disconnect)
        closed = stack.enter_context(socket.socket())  # holds a port on which nothing listens
        closed.bind(("127.0.0.1", 0))
        with _bare_node(janitor.group, agent_port=closed.getsockname()[1]):
            ray.init(
                address="local",
                num_cpus=0,
                num_gpus=0,
                object_store_memory=min(2 << 30, machine.memory_bytes() // 4),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _temp_dir=str(janitor.folder),
            )
        yield


def _disconnect() -> None:
    """First, or Ray ends this process when its raylet goes. The janitor ends Ray's processes sooner than Ray does."""
    import ray

    with mock.patch.object(ray._private.node.Node, "kill_all_processes"):
        ray.shutdown()


@contextmanager
def _bare_node(group: int, *, agent_port: int) -> Iterator[None]:
    """Ray starts its control store and its raylet, in this process group, and none of its Python helpers."""
    from ray._private import node, services

    popen = services.ConsolePopen

    def start(command: list[str], **options: Any) -> Any:
        if Path(command[0]).name == "raylet":  # of a flag given twice, the later holds
            command += [f"{flag}={IDLE_COMMAND}" for flag in AGENT_COMMANDS]
            command += [f"{flag}={agent_port}" for flag in AGENT_PORTS]
            command += [f"--maximum_startup_concurrency={machine.cores()}"]
        return popen(command, **options, process_group=group)

    helpers: dict[str, Any] = dict.fromkeys(["start_api_server", "start_monitor", "start_log_monitor"], mock.DEFAULT)
    with mock.patch.multiple(node.Node, **helpers), mock.patch.object(services, "ConsolePopen", start):
        yield
