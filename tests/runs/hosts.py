"""Hosts made of Linux namespaces, on a bridge of their own with no route out."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from commands import poll

ROOT = Path(__file__).parents[2]
PATH = os.pathsep.join([str(ROOT / "deploy/bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
UNSHARE = [
    "setpriv",
    "--pdeathsig=KILL",
    "unshare",
    "--net",
    "--uts",
    "--pid",
    "--mount-proc",
    "--fork",
    "--kill-child",
]
BOOT = """set -e; hostname "$NAME"; mount --bind "$HOSTS" /etc/hosts
for folder in $PRIVATE; do mount -t tmpfs none "$folder"; done
echo >"$BOOTED"; read -r _; "$@"
"""


def _privileged():
    trial = [*UNSHARE, "sh", "-c", "ip link add type bridge && ip link add type veth && mount -t tmpfs none /tmp"]
    tools = all(map(shutil.which, ["setpriv", "unshare", "nsenter", "ip"]))
    return tools and subprocess.run(trial, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(not _privileged(), reason="needs root, iproute2 and Linux namespaces")


def _ip(process, *commands):
    batch = "\n".join(commands)
    subprocess.run(
        ["nsenter", f"--target={process.pid}", "--net", "ip", "-batch", "-"], input=batch, text=True, check=True
    )


class Network:
    """Like containers, each host has its own name, processes and temporary folder, and ends with its command."""

    def __init__(self, folder, names):
        self.folder, self.hosts = folder, {}
        self._addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {n}\n" for n, a in self._addresses.items())
        )
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # as in the image: no cloud metadata queries
        self._scratch = tempfile.mkdtemp(prefix="hosts-", dir="/tmp")  # short enough for Ray's sockets
        self._switch = self._boot("switch", ["cat"])
        _ip(self._switch, "link add name br0 type bridge", "link set dev br0 up")

    def _boot(self, name, command, hidden=(), env=None, cwd=None):
        booted = self.folder / f"{name}.booted"
        own = {"NAME": name, "HOSTS": self.folder / "hosts", "BOOTED": booted, "HOME": self.folder, "PATH": PATH}
        own |= {"TMPDIR": self._scratch, "PRIVATE": " ".join([self._scratch, *map(str, hidden)])}
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [*UNSHARE, "sh", "-c", BOOT, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=cwd or self.folder,
                env=os.environ | own | {"RAY_USAGE_STATS_ENABLED": "0"} | (env or {}),
            )
        poll(booted.exists)
        return process

    def start(self, name, command, **options):
        self.hosts[name] = host = self._boot(name, command, **options)
        _ip(
            self._switch,
            f"link add name to-{name} type veth peer name eth0 netns {host.pid}",
            f"link set dev to-{name} master br0 up",
        )
        _ip(host, "link set lo up", f"address add {self._addresses[name]}/24 dev eth0", "link set eth0 up")
        host.stdin.write(b"\n")
        host.stdin.flush()
        return host

    def link(self, name, *, connected):
        """Packets vanish, and the host is not told."""
        _ip(self._switch, f"link set dev to-{name} {'master br0' if connected else 'nomaster'}")

    def output(self, name):
        return (self.folder / f"{name}.log").read_text()

    def close(self):
        for process in self._switch, *self.hosts.values():
            process.kill()
            process.communicate()
        shutil.rmtree(self._scratch)
