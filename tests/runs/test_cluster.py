"""The compose file's own commands, each on a host of its own."""

import contextlib
import re
import shlex

import pytest
from hosts import ROOT, Network, needs_namespaces
from ruamel.yaml import YAML
from watching import restarts, status_when, training

import qfleet

ENV = """
import pathlib, gymnasium, limits

class Pole(gymnasium.Wrapper):
    '''CartPole, cut short of the mark until the test allows it, so that the run cannot finish early.'''

    def __init__(self, allowed):
        super().__init__(gymnasium.make(pathlib.Path(__file__).with_name("name.txt").read_text()))
        self.allowed = pathlib.Path(allowed)

    def reset(self, **options):
        self.left = limits.WHOLE if self.allowed.exists() else limits.SHORT
        return super().reset(**options)

    def step(self, action):
        self.left -= 1
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated or not self.left, info
"""
CONFIG = """
preset: cartpole
env: {{id: "pole.py:Pole", kwargs: {{allowed: {allowed}}}, files: [name.txt]}}
actors: {{count: 2}}
replay: {{tls: true}}
checkpoint: {{every_s: 1, replay_every_s: 2}}
supervisor: {{hang_timeout_s: 10}}
"""


class Compose:
    """Runs services as Docker would. Volumes are folders, and only the head can see /runs and the user's files."""

    def __init__(self, network, variables):
        self._network, self._services = network, YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
        self._variables, self.private = variables, network.folder / "head"
        for folder in self.private / "runs", self.private / "work", network.folder / "token":
            folder.mkdir(parents=True)

    def _resolve(self, text):
        text = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda match: self._variables.get(match[1], match[2]), text)
        return text.replace("/runs/", f"{self.private}/runs/").replace("/token/", f"{self._network.folder}/token/")

    def up(self, name):
        service = self._services[name.rstrip("0123456789")]
        command = service["command"]
        command = shlex.split(self._resolve(command)) if isinstance(command, str) else map(self._resolve, command)
        env = {key: self._resolve(value) for key, value in service["environment"].items()}
        view = {"cwd": self.private / "work"} if name == "head" else {"hidden": [self.private]}
        return self._network.start(name, command, env=env, **view)


def hosts_of(members):
    return sorted(member["host"] for member in members)


@pytest.mark.ray
@pytest.mark.timeout(600)
@needs_namespaces
@pytest.mark.long
def test_a_cluster_scales_loses_a_node_and_a_link_and_solves_the_task(tmp_path):
    with contextlib.closing(Network(tmp_path, ["head", "learner", "replay", "actor1", "actor2"])) as network:
        compose = Compose(network, {"QFLEET_TRAIN": "pole.yaml"})
        work, run, allowed = compose.private / "work", compose.private / "runs/run", tmp_path / "allowed"
        (work / "pole.py").write_text(ENV)
        (work / "limits.py").write_text("SHORT, WHOLE = 400, 500")
        (work / "name.txt").write_text("CartPole-v1")
        (work / "pole.yaml").write_text(CONFIG.format(allowed=allowed))
        head, *_ = map(compose.up, ["head", "learner", "replay", "actor1"])

        status = training(run, actors=2)
        assert hosts_of([status["learner"], *status["shards"], *status["actors"]]) == [
            "actor1",
            "actor1",
            "learner",
            "replay",
        ]
        assert not list((run / "logs").glob("actor-*"))  # that host does not see the head's files

        qfleet.Run(run).scale(6)
        status = status_when(run, lambda s: len(s["actors"]) == 4 and s["notices"])
        assert "cannot be placed: the run needs 6 CPU, and the cluster has 4" in status["notices"][0]
        compose.up("actor2")
        assert hosts_of(training(run, actors=6)["actors"]) == ["actor1"] * 4 + ["actor2"] * 2
        qfleet.Run(run).scale(2)
        before = training(run, actors=2)
        assert before["notices"] == []

        network.hosts["learner"].kill()
        network.link("replay", connected=False)
        moved = status_when(
            run, lambda s: [host[:5] for host in hosts_of(filter(None, [s["learner"], *s["shards"]]))] == ["actor"] * 2
        )
        network.link("replay", connected=True)
        assert moved["learner_steps"] > 0
        status = training(run, actors=2, shards=1)
        assert {"learner", "shard"} <= restarts(status).keys()
        assert status["totals"]["shard.restored_steps"] > 0

        allowed.touch()
        assert head.wait(400) == 0, network.output("head")
    assert qfleet.Run(run).status().reason.startswith("Reached stop.eval_return")
    assert qfleet.evaluate(run, episodes=20)["mean_return"] >= 475
