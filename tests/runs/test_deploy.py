"""The deployment files. Each check skips without its tool."""

import contextlib
import json
import os
import shutil
import subprocess

import jsonschema
import pytest
from hosts import ROOT, Network, needs_namespaces
from ruamel.yaml import YAML

from commands import metrics
from qfleet import Run, settings
from qfleet.storage import checkpoints
from qfleet.storage.rundir import RunDir

DEPLOY = ROOT / "deploy"
on_request = pytest.mark.skipif(not os.environ.get("QFLEET_TEST_LAUNCHERS"), reason="slow; set QFLEET_TEST_LAUNCHERS=1")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=node
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdLogFile={folder}/slurmd.log
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=node CPUs=4
PartitionName=all Nodes=node Default=YES State=UP
"""
SLURM_SESSION = """
until_true() { until "$@" >/dev/null 2>&1; do sleep 0.5; done; }
mungekey --create --keyfile=munge.key
munged --force --key-file=$PWD/munge.key --socket=$PWD/munge.socket --pid-file=$PWD/munge.pid \
    --log-file=$PWD/munge.log --seed-file=$PWD/munge.seed
slurmctld; slurmd
until_true sinfo
sbatch --cpus-per-task=4 --output=job.log $QFLEET_DEPLOY/slurm.sbatch $PWD/run cartpole actors.count=1
until_true grep '"learner_steps": [1-9]' run/status.json
scancel --batch --signal=USR1 1  # what Slurm sends before the time limit
until_true sh -c 'scontrol show job 1 | grep "JobState=PENDING"'
cp run/status.json requeued.json
sleep 5  # the node refuses a job in the same second in which it ended
scontrol update job=1 StartTime=now  # Slurm holds a requeued job back for two minutes
until_true sh -c 'scontrol show job 1 | grep -E "JobState=(COMPLETED|FAILED)"'
scontrol show job 1
ls -d /tmp/qfleet-1 || echo no files left
"""
JOB_SESSION = """
ray start --head --num-cpus=3 --disable-usage-stats
ray job submit --address=http://127.0.0.1:8265 --working-dir=project -- \
    qfleet train cartpole env.id=own.py:make stop.env_steps=5000 --run-dir $PWD/run
"""


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {' and '.join(tools)}")


def rayjob():
    return next(item for item in YAML(typ="safe").load_all(DEPLOY / "rayjob.yaml") if item["kind"] == "RayJob")


def test_compose_publishes_only_dashboards_on_loopback_and_holds_no_token():
    services = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
    published = [port for service in services.values() for port in service.get("ports", ())]
    assert published == ["127.0.0.1:9464:9464", "127.0.0.1:3000:3000"]
    assert not any("RAY_AUTH_TOKEN" in service.get("environment", ()) for service in services.values())


@needs("docker-compose")
def test_the_compose_files_are_valid():
    command = [
        "docker-compose",
        "-f",
        "docker-compose.yml",
        "-f",
        DEPLOY / "compose.gpu.yml",
        "config",
        "--format=json",
    ]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)["services"]
    assert services["learner"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@needs("shellcheck")
def test_the_scripts_pass_shellcheck():
    done = subprocess.run(["shellcheck", DEPLOY / "slurm.sbatch", *DEPLOY.glob("bin/*.sh")], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


def test_the_rayjob_starts_with_a_place_for_each_of_its_roles():
    _, _, preset, *overrides = rayjob()["spec"]["entrypoint"].split()
    config = settings.load(preset, settings.parse_overrides(overrides))
    groups = {group["groupName"]: group for group in rayjob()["spec"]["rayClusterSpec"]["workerGroupSpecs"]}
    assert config.actors.count == groups["actor"]["replicas"] * int(groups["actor"]["rayStartParams"]["num-cpus"])
    assert config.replay.shards == groups["replay"]["replicas"]


def _closed(schema):
    """Kubernetes drops fields that a schema does not name. Here they are errors."""
    if not isinstance(schema, dict):
        return schema
    strict = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
    return strict | {key: _closed(value) for key, value in schema.items()}


@pytest.mark.skipif(not os.environ.get("KUBERAY_CRD"), reason="set KUBERAY_CRD to KubeRay's ray.io_rayjobs.yaml")
def test_the_rayjob_fits_kuberays_schema():
    with open(os.environ["KUBERAY_CRD"]) as file:  # noqa: PTH123
        (version,) = (entry for entry in YAML(typ="safe").load(file)["spec"]["versions"] if entry["name"] == "v1")
    validator, job = jsonschema.Draft4Validator(_closed(version["schema"]["openAPIV3Schema"])), rayjob()
    assert [error.message for error in validator.iter_errors(job)] == []
    job["spec"]["rayClusterSpec"]["headGroupSpec"]["misspelt"] = 1
    assert not validator.is_valid(job)


def _on_a_host(folder, script, env):
    with contextlib.closing(Network(folder, ["node"])) as network:
        assert network.start("node", ["sh", "-ec", script], env=env).wait(400) == 0, network.output("node")
        return network.output("node")


@on_request
@needs_namespaces
@needs("slurmctld", "slurmd", "munged")
@pytest.mark.timeout(500)
def test_a_slurm_job_checkpoints_requeues_and_finishes(tmp_path):
    (tmp_path / "slurm.conf").write_text(SLURM_CONF.format(folder=tmp_path))
    output = _on_a_host(tmp_path, SLURM_SESSION, {"SLURM_CONF": tmp_path / "slurm.conf", "QFLEET_DEPLOY": DEPLOY})
    assert all(text in output for text in ("JobState=COMPLETED", "Restarts=1", "no files left")), output
    requeued, final = json.loads((tmp_path / "requeued.json").read_text()), Run(tmp_path / "run").status()
    assert (requeued["state"], final.state) == ("stopped", "finished")
    assert final.details["totals"]["shard.restored_steps"] == requeued["replay_size"]
    assert (steps := [row["env_steps"] for row in metrics(tmp_path / "run")]) == sorted(steps)


@on_request
@needs_namespaces
@pytest.mark.timeout(500)
def test_a_run_under_ray_job_submit_uses_that_cluster(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/own.py").write_text("import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')")
    output = _on_a_host(tmp_path, JOB_SESSION, {"RAY_AUTH_TOKEN": os.urandom(16).hex()})
    status = Run(tmp_path / "run").status()
    assert status.state == "finished", output
    assert (
        checkpoints.load(RunDir(tmp_path / "run")).config.actors.count == 1
    )  # three CPUs, less the learner and a shard
    assert status.env_steps >= 5000 and status.learner_steps
