"""What `qfleet check` prints: the run that a config describes."""

from qfleet import preflight
from qfleet_core import machine, sizing, spaces
from qfleet_learner.devices import choose_device

MASKS = {"info": 'info["action_mask"]', "observation": "the observation's action_mask", None: "none"}


def _size(size_bytes: float) -> str:
    return f"{size_bytes / 2**30:.1f} GiB" if size_bytes >= 2**30 else f"{size_bytes / 2**20:.0f} MiB"


def _counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _placement(findings: preflight.Findings, *, local: bool, cluster: bool) -> list[tuple[str, str]]:
    config = findings.config
    roles = (
        f"{_counted(config.actors.count, 'actor')} x {_counted(config.actors.envs_per_actor, 'env')}, "
        f"{_counted(config.replay.shards, 'shard')}, 1 learner{', 1 evaluator' if config.eval.episodes else ''}"
    )
    replay = f"{_size(findings.replay_bytes)} for {config.replay.capacity:,} steps of replay"
    if cluster:
        return [("memory", f"about {replay}, over all shards"), ("placement", f"{roles}, placed by the cluster")]
    rest, cores = preflight.process_bytes(findings, local=local), machine.cores()
    threads = _counted(sizing.learner_threads(config, cores), "thread")
    return [
        ("memory", f"about {replay} and {_size(rest)} for the rest, of {_size(machine.memory_bytes())}"),
        ("placement", f"{roles}, {'in one process' if local else 'sharing ' + _counted(cores, 'core')}"),
        (
            "learner",
            f"on {choose_device(config.learner.device)} with {threads}, batches of {config.learner.batch_size}",
        ),
    ]


def to_text(findings: preflight.Findings, *, local: bool, cluster: bool) -> str:
    config, spec = findings.config, findings.spec
    assert spec.observation_space is not None
    space = spaces.rebuild(spec.observation_space)
    limits = [f"{key} {value:,.15g}" for key, value in config.stop.model_dump().items() if value is not None]
    rows = [
        ("env", config.env.id),
        ("preset", config.preset or "none"),
        *((leaf.name, " ".join(str(spaces.part_at(space, leaf.path)).split())) for leaf in spec.leaves),
        ("actions", f"Discrete({spec.actions}{f', start={spec.first_action}' if spec.first_action else ''})"),
        ("action mask", MASKS[spec.mask_source]),
        ("network", f"{config.network.name}, {findings.parameters:,} parameters"),
        *_placement(findings, local=local, cluster=cluster),
        ("stops at", ", or ".join(limits) or "qfleet stop"),
    ]
    width = max(len(label) for label, _ in rows) + 2
    lines = [
        label.ljust(width) + (text if len(text) < 200 else f"{text[:100]} ... {text[-60:]}") for label, text in rows
    ]
    return "\n".join([*lines, "The env steps and the network trains."])
