"""Runs on qfleet's own Ray instance. Starting one is slow, so each carries several claims."""

import contextlib
import os
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psutil
import pytest
from hosts import needs_namespaces
from watching import restarts, status_when, training

from commands import QFLEET, metrics, poll, qfleet
from qfleet import Run, UsageError
from qfleet.storage import checkpoints
from qfleet.storage.rundir import RunDir

pytestmark = [pytest.mark.ray, pytest.mark.timeout(600)]
ENVS = Path(__file__).with_name("faulty_envs.py")
ENDLESS = "stop.eval_return=null", "stop.env_steps=1e9"


class Session:
    """Starts commands, and finds all that descends from them by a mark in the environment."""

    def __init__(self, folder, temp):
        self.run, self.orders, self.temp, self._log = folder / "run", folder / "orders", Path(temp), folder / "output"
        self.orders.mkdir(parents=True)
        self.pole = f"env.id={ENVS}:Pole", f"env.kwargs.orders={self.orders}"
        # SPT_NOENV keeps Ray's workers from writing their titles over the environment.
        self.env = os.environ | {"TMPDIR": temp, "SESSION": uuid.uuid4().hex, "SPT_NOENV": "1"}

    def start(self, *arguments, within=()):
        with self._log.open("wb") as log:
            command = [*within, *QFLEET, *map(str, arguments)]
            return subprocess.Popen(command, env=self.env, stdout=log, stderr=log, start_new_session=True)

    def train(self, *overrides, **options):
        return self.start("train", "cartpole", *overrides, "--run-dir", self.run, **options)

    def output(self):
        return self._log.read_text()

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("SESSION") == self.env["SESSION"]]

    def left_nothing(self):
        return poll(lambda: not self.processes() and not list(self.temp.glob("qfleet-*")), 20)


@contextlib.contextmanager
def opened(folder):
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        session = Session(folder, temp)
        try:
            yield session
        finally:
            for process in session.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.fixture
def session(tmp_path):
    with opened(tmp_path) as session:
        yield session


def pids(status):
    return {member["pid"] for member in (status["learner"], status["evaluator"], *status["shards"], *status["actors"])}


def listeners(pid):
    """The local addresses of the listening TCP sockets and all UDP ones in a process's network namespace."""
    tables = {name: Path(f"/proc/{pid}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6")}
    rows = [(name, row.split()) for name, table in tables.items() if table.exists() for row in table.open()]
    return {row[1].partition(":")[0] for name, row in rows if row[3] == ("0A" if "tcp" in name else "07")}


def unroutable(pid):
    """How often anything in a process's network namespace has tried an address that has no route."""
    names, values = (line.split() for line in Path(f"/proc/{pid}/net/snmp").read_text().splitlines()[:2])
    six = Path(f"/proc/{pid}/net/snmp6")
    counts = dict(map(str.split, six.read_text().splitlines())) if six.exists() else {}
    return int(values[names.index("OutNoRoutes")]) + int(counts.get("Ip6OutNoRoutes", 0))


@needs_namespaces
def test_a_default_run_is_private_and_works_on_an_awkward_machine(session, tmp_path):
    """No route out, 64 MB of shared memory, a long TMPDIR, proxies that are not there, and then a full disk."""
    (long_temp := tmp_path / ("t" * 90)).mkdir()
    session.env |= {"TMPDIR": str(long_temp), "OMP_NUM_THREADS": "64"}
    session.env |= dict.fromkeys(["http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY"], "http://127.0.0.1:9")
    session.env |= {"no_proxy": "", "NO_PROXY": ""}
    session.run.mkdir()
    boot = f"ip link set lo up; mount -t tmpfs -o size=64m none /dev/shm; mount -t tmpfs -o size=16m none {session.run}"
    command = ["unshare", "--net", "--mount", "sh", "-ec", f"{boot}; echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as machine:
        machine.stdout.readline()
        inside = ["nsenter", f"--target={machine.pid}", "--net", "--mount"]
        run = Path(f"/proc/{machine.pid}/root{session.run}")
        supervisor = session.train(*ENDLESS, "checkpoint.every_s=1", within=inside)
        learner = status_when(run, lambda status: status["eval_return"])["learner"]
        assert listeners(machine.pid) <= {"0100007F", "0000000000000000FFFF00000100007F", "0" * 24 + "01000000"}
        assert listeners(machine.pid)
        assert psutil.Process(learner["pid"]).num_threads() < 64 + os.cpu_count()

        with pytest.raises(OSError, match="No space"), (run / "filler").open("wb", buffering=0) as filler:
            while filler.write(bytes(1 << 16)):
                pass
        poll(lambda: "checkpoint could not be saved" in session.output())
        training(run)
        saved = checkpoints.load(RunDir(run)).learner_steps
        (run / "filler").unlink()
        supervisor.terminate()
        assert supervisor.wait(120) == 0, session.output()
        assert checkpoints.load(RunDir(run)).learner_steps > saved > 0
        assert session.left_nothing()
        assert unroutable(machine.pid) == 0


def test_a_detached_run_is_scaled_survives_the_loss_of_every_role_and_stops(session):
    quick = "checkpoint.every_s=1", "checkpoint.replay_every_s=1", "supervisor.hang_timeout_s=10"
    assert (
        session.train(*session.pole, *ENDLESS, *quick, "actors.count=1", "exploration.kind=ladder", "--detach").wait()
        == 0
    )
    run, config = session.run, session.run / "config.yaml"
    assert Run(run).status().live
    start = status_when(run, lambda status: status["samples"])

    config.write_text((text := config.read_text()).replace("count: 1 ", "count: 9999 "))
    assert "has memory for" in status_when(run, lambda status: status["notices"])["notices"][0]
    config.write_text(text.replace("count: 1 ", "count: 3 "))
    ladder = [sum(0.4 ** (1 + 7 * rung / 47) for rung in range(actor, 48, 3)) / 16 for actor in range(3)]
    status_when(run, lambda status: [actor["epsilon"] for actor in status["actors"]] == pytest.approx(ladder, rel=1e-4))
    with pytest.raises(UsageError, match=r"actors\.count cannot go from 1 to 0"):
        Run(run).scale(0)
    qfleet("scale", run, "--actors", 2)
    training(run, actors=2)
    status = status_when(run, lambda status: status["env_steps"] > start["env_steps"] + 20_000 and status["evaluator"])
    totals = status["totals"]
    assert totals["actor.dropped_steps"] == 0 or restarts(status)
    assert totals["shard.sampled"] / (totals["shard.inserted_steps"] - 2000) == pytest.approx(16, rel=0.05)

    old, saved = pids(status), checkpoints.load(RunDir(run)).learner_steps
    (session.orders / "hang").touch()
    os.kill(status["evaluator"]["pid"], signal.SIGKILL)
    poll(lambda: not any(session.orders.iterdir()))
    os.kill(status["shards"][0]["pid"], signal.SIGSTOP)
    os.kill(status["learner"]["pid"], signal.SIGKILL)
    status_when(run, lambda status: len(restarts(status)) == 4)
    status = training(run, actors=2, shards=1)
    assert status["learner_steps"] > saved
    assert status["totals"]["shard.restored_steps"] > 0
    poll(lambda: sum(map(psutil.pid_exists, old)) <= 1)

    qfleet("stop", run)
    final = Run(run).status()
    assert (final.state, final.learner_steps) == ("stopped", checkpoints.load(RunDir(run)).learner_steps)
    assert not session.processes()
    assert session.left_nothing()


def test_ctrl_c_checkpoints_and_a_killed_supervisor_leaves_nothing_and_resumes(session):
    run = session.run
    supervisor = session.train(*session.pole, *ENDLESS, "actors.count=1", "eval.episodes=0")
    status_when(run, lambda status: status["samples"])
    assert len(session.processes()) > 5 and list(session.temp.glob("qfleet-*"))
    os.killpg(supervisor.pid, signal.SIGINT)
    assert supervisor.wait(120) == 0, session.output()
    stopped = Run(run).status()
    assert (stopped.state, stopped.learner_steps) == ("stopped", checkpoints.load(RunDir(run)).learner_steps)
    assert "Traceback" not in session.output()
    assert session.left_nothing()

    supervisor = session.start("resume", run, "replay.shards=2")
    poll(lambda: Run(run).status().live)
    status = status_when(run, lambda status: status["learner_steps"] > stopped.learner_steps + 500)
    assert status["totals"]["shard.restored_steps"] == stopped.replay_size == stopped.env_steps
    supervisor.kill()
    supervisor.wait()
    assert Run(run).status().state == "lost"
    assert session.left_nothing()

    qfleet("resume", run, "--local", f"stop.learner_steps={status['learner_steps'] + 1000}")
    for axis in "seconds", "env_steps", "samples":
        assert (values := [row[axis] for row in metrics(run)]) == sorted(values)


def test_an_env_that_raises_or_always_crashes_fails_its_run_and_not_another_on_the_host(tmp_path):
    with opened(tmp_path / "raises") as raises, opened(tmp_path / "crashes") as crashes:
        (crashes.orders / "segfault.always").touch()
        small = *ENDLESS, "actors.count=1", "eval.episodes=0", "supervisor.max_failures=2"
        raising, crashing = (session.train(*session.pole, *small) for session in (raises, crashes))
        assert crashing.wait(200) == 1, crashes.output()
        assert "actor 0 failed 2 times in a row" in crashes.output()
        assert "in _segfault" in crashes.output()
        assert crashes.left_nothing()

        status = training(raises.run)
        (raises.orders / "raise").touch()
        assert raising.wait(120) == 1, raises.output()
        assert "ZeroDivisionError: the pole snapped" in raises.output()
        assert f'File "{ENVS}", line' in Run(raises.run).status().reason
        assert checkpoints.load(RunDir(raises.run)).learner_steps >= status["learner_steps"]
        assert raises.left_nothing()


@pytest.mark.long
def test_large_weights_and_batches_travel_and_the_step_budget_holds(session):
    """10 MB of weights, and batches of 32 MB."""
    sizes = "learner.batch_size=200", "replay.capacity=2000", "replay.min_size=400", "replay.samples_per_insert=1"
    counts = "actors.count=2", "actors.envs_per_actor=4", "stop.env_steps=1500", "stop.eval_return=null"
    assert session.train(f"env.id={ENVS}:Wide", *sizes, *counts).wait(200) == 0, session.output()
    status = Run(session.run).status()
    assert status.state == "finished"
    assert 1500 <= status.env_steps < 1500 + 2 * 4
    assert status.replay_size == status.env_steps
    assert status.learner_steps and status.eval_return  # so the weights reached the evaluator
    assert sum(array.nbytes for array in checkpoints.load(RunDir(session.run)).weights().arrays.values()) > 10**7
    assert session.left_nothing()


@pytest.mark.long
def test_an_env_whose_file_imports_ray_trains(session, tmp_path):
    (tmp_path / "ported.py").write_text("import ray\nfrom gymnasium.envs.classic_control import CartPoleEnv")
    supervisor = session.train(
        f"env.id={tmp_path}/ported.py:CartPoleEnv", "stop.learner_steps=20", "eval.max_episode_steps=50"
    )
    assert supervisor.wait(120) == 0, session.output()
    assert "Reached stop.learner_steps 20" in session.output()
    assert session.left_nothing()
