"""The API from scripts and notebooks, and the ways in which a run finds the user's code."""

import linecache
import shutil
import subprocess
import sys
import types

import gymnasium as gym
import numpy as np
import pytest
from usage_kit import BRIEF, ENVS, resumed, untrained

import qfleet
from qfleet import registered, settings
from qfleet.capturing import Capture
from qfleet_core import references

ENV = """
import gymnasium as gym

class Walk(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, PRIZE, True, False, {}
"""
NET = """
from torch import nn

class Net(nn.Embedding):
    def __init__(self, observation_space, action_space):
        super().__init__(observation_space.n, action_space.n)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder whose modules and ids are forgotten after the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path
    for name in "Dry-v0", "Shop-v0":
        gym.registry.pop(name, None)
    references.forget()


def python(*arguments, cwd):
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True, timeout=220)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_script_without_a_guard_runs_once_and_its_run_outlives_it(folder):
    (folder / "script.py").write_text(f"""{ENV}{NET}
import qfleet
PRIZE = 3.0
print("once", file=open("ran.txt", "a"))
gym.register("Walk-v0", Walk, max_episode_steps=5)
qfleet.train(env="Walk-v0", network=Net, run_dir="run", overrides={BRIEF}, local=True)
""")
    python("script.py", cwd=folder)
    (folder / "script.py").unlink()
    assert (folder / "ran.txt").read_text() == "once\n"
    assert qfleet.evaluate("run", episodes=2)["returns"] == [3, 3]
    assert settings.load("run/config.yaml").env.id == f"{folder}/run/code/captured.py:Walk"
    shutil.copytree("run", "copy")
    (folder / "run/code/captured.py").write_text("raise ImportError('the copy has code of its own')")
    references.forget()
    resumed("copy", {"stop.env_steps": 220})
    (folder / "copy").rename("moved")
    for checkpoint in "latest", "best":
        assert qfleet.evaluate("moved", episodes=2, checkpoint=checkpoint)["returns"] == [3, 3]


def test_a_run_is_scored_again_once_its_config_names_the_moved_file(folder):
    (folder / "old.py").write_text(f"PRIZE = 2\n{ENV}")
    config = untrained(folder / "run", {"env.id": "old.py:Walk"}) / "config.yaml"
    (folder / "old.py").rename("new.py")
    references.forget()
    with pytest.raises(qfleet.UsageError, match=r"no file .*old\.py.*run/config\.yaml"):
        qfleet.evaluate("run")
    config.write_text(config.read_text().replace("old.py", "new.py"))
    assert qfleet.evaluate("run", episodes=1)["returns"] == [2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qfleet.evaluate(["a", "b"]), "expected a path"),
        (lambda: qfleet.evaluate("a", episodes=1e2), "whole numbers"),
        (lambda: qfleet.check("cartpole", overrides=["seed=1"]), "as a mapping"),
        (lambda: qfleet.train_seeds("cartpole", 3), "range"),
        (lambda: qfleet.Run("~nobody-at-all/run"), "not a run directory"),
        (lambda: qfleet.check(env=f"{ENVS}:Careless", overrides={"env.kwargs.exits": "made"}), "SystemExit"),
        (lambda: qfleet.check(env=f"{ENVS}:Careless", overrides={"env.kwargs.exits": "stepped"}), "SystemExit"),
        (lambda: qfleet.check(env=f"{ENVS}:Careless", overrides={"env.kwargs.scale": 1e39}), "gave the reward"),
    ],
)
def test_a_mistaken_call_is_a_usage_error(call, message):
    with pytest.raises(qfleet.UsageError, match=message):
        call()


@pytest.mark.ray
def test_a_guarded_script_that_has_started_ray_trains_among_files_with_clashing_names(folder):
    overrides = BRIEF | {"actors.count": 1, "stop.env_steps": None, "stop.learner_steps": 5}
    (folder / "actor.py").write_text("PRIZE = 4.0")
    for clash in "learner", "random":
        (folder / f"{clash}.py").write_text("raise ImportError('this is not the module that was meant')")
    (folder / "script.py").write_text(f"""{ENV}
import sys
sys.path.append(".")
from actor import PRIZE

if __name__ == "__main__":
    import qfleet
    from qfleet.supervision.private_ray import private_ray

    with private_ray():
        import ray

        kept = ray.put("mine")
        with qfleet.start(env=Walk, run_dir="run", overrides={overrides}) as run:
            print(run.wait().eval_return, ray.get(kept))
""")
    assert python("-P", "script.py", cwd=folder) == "4.0 mine\n"
    assert settings.load("run/config.yaml").env.id == f"{folder}/script.py:Walk"


def test_a_file_that_starts_a_run_when_imported_is_refused(folder):
    (folder / "bomb.py").write_text(f"{ENV}\nimport qfleet\nqfleet.train(env='bomb.py:Walk')")
    with pytest.raises(qfleet.UsageError, match=r"__main__.*bomb.py, line"):
        qfleet.start(env="bomb.py:Walk")
    assert not (folder / "runs").exists()


@pytest.fixture
def cell(monkeypatch):
    """Runs text as IPython does: in a `__main__` with no file, keeping the source in linecache."""
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))

    def run(text, *, keep_source=True):
        name = f"<cell {hash(text)}>"
        if keep_source:
            monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        exec(compile(text, name, "exec"), vars(main))
        return main

    return run


def test_a_notebooks_class_is_copied_with_all_that_it_uses(cell, folder):
    cell(f"{ENV}\nPRIZE = 1.0")
    cell("import dataclasses, numpy as np\n@dataclasses.dataclass\nclass Rules:\n    bonus: float = 0.5")
    main = cell("""
TABLE, PRIZE = {"odds": np.array([[1, 7]], np.int8), "cap": float("inf")}, 10.0
def scaled(x):
    return min(TABLE["cap"], x * TABLE["odds"][0, 1])
class Richer(Walk):
    rules = Rules()
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, scaled(reward) + self.rules.bonus, *rest
make = lambda: Richer()
""")
    capture = Capture(folder / "code/captured.py")
    names = [capture.reference(thing) for thing in (main.Richer, main.make)]
    assert [references.load(name)().step(0)[1] for name in names] == [70.5, 70.5]
    assert "Discrete(2)" in qfleet.check(env=main.Richer)


def test_a_class_from_a_function_body_takes_its_closure_along(folder):
    prize = np.float32(6)

    class Local(gym.Env):
        def step(self, action):
            return 0, prize, True, False, {}

    assert references.load(Capture(folder / "code/captured.py").reference(Local))().step(0)[1] == 6


def test_what_cannot_be_copied_is_refused_with_the_remedy(cell):
    with pytest.raises(qfleet.UsageError, match=r"source of Walk cannot be found.*\.py file"):
        qfleet.start(env=cell(ENV, keep_source=False).Walk)
    with pytest.raises(qfleet.UsageError, match="uses PRIZE, which holds a Random"):
        qfleet.start(env=cell(f"{ENV}\nimport random\nPRIZE = random.Random()").Walk)
    with pytest.raises(qfleet.UsageError, match="pass its class"):
        qfleet.start(env=gym.make("CartPole-v1"))
    with pytest.raises(qfleet.UsageError, match=r"env\.kwargs\.lock is a object"):
        qfleet.start("cartpole", overrides={"env.kwargs.lock": object()})


def test_an_id_that_only_the_caller_registered_is_spelt_out(folder):
    entry_point = "gymnasium.envs.toy_text.frozen_lake:FrozenLakeEnv"
    gym.register("Dry-v0", entry_point, max_episode_steps=9, kwargs={"is_slippery": False, "map_name": "4x4"})
    given = registered.spelt_out({"env.id": "Dry-v0", "env.kwargs.map_name": "8x8"}, Capture(folder).reference)
    env = settings.load(given).env
    assert (env.id, env.kwargs) == (entry_point, {"is_slippery": False, "map_name": "8x8"})
    assert [(wrapper.name, wrapper.kwargs) for wrapper in env.wrappers] == [("TimeLimit", {"max_episode_steps": 9})]
    assert registered.spelt_out({"env.id": "CartPole-v1"}, str) == {"env.id": "CartPole-v1"}
    assert "Discrete(16)" in qfleet.check(env="Dry-v0")


@pytest.mark.filterwarnings("error")
def test_a_package_in_the_working_folder_registers_its_id_once(folder):
    (folder / "shop").mkdir()
    (folder / "shop/__init__.py").write_text("import gymnasium\ngymnasium.register('Shop-v0', 'shop.env:Walk')")
    (folder / "shop/prices.py").write_text("PRIZE = 2.0")
    (folder / "shop/env.py").write_text(f"from .prices import PRIZE\n{ENV}")
    assert f"{folder}/shop/__init__.py:Shop-v0" in qfleet.check(env="shop:Shop-v0")
    assert references.load(f"{folder}/shop/env.py:Walk")().step(0)[1] == 2


def test_a_file_named_like_a_standard_module_is_read_again_after_an_edit(folder):
    for actions in 2, 30:
        (folder / "random.py").write_text(f"PRIZE = 1\n{ENV}\nWalk.action_space = gym.spaces.Discrete({actions})")
        assert f"Discrete({actions})\naction mask" in qfleet.check(env="random.py:Walk")
    assert hasattr(sys.modules["random"], "shuffle")


def test_a_network_that_was_edited_after_training_is_named(folder):
    (folder / "net.py").write_text(NET)
    untrained(folder / "run", {"env.id": "FrozenLake-v1", "network.name": "net.py:Net"})
    (folder / "net.py").write_text(NET.replace("observation_space.n", "99"))
    references.forget()
    with pytest.raises(qfleet.UsageError, match="Net has changed since it was trained"):
        qfleet.load_policy("run")


def test_loading_a_policy_imports_neither_ray_nor_grpc(folder):
    untrained(folder / "run", {"env.id": f"{ENVS}:Bit"})
    code = "import qfleet, sys; print(qfleet.load_policy('run').act(5) in (-1, 0, 1), {'ray', 'grpc'} & {*sys.modules})"
    assert python("-c", code, cwd=folder) == "True set()\n"
