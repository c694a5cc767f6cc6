"""The typed settings of a run. Each default lives here; presets hold only what they change."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[Real, Field(gt=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Auto = Literal["auto"]

IMAGE_NETWORKS = ("nature", "compact", "impala")
BUILT_IN_NETWORKS = ("table", "linear", "mlp", *IMAGE_NETWORKS)
MAX_ACTORS = 10_000


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)


class WrapperConfig(Section):
    name: str
    """A class in gymnasium.wrappers, module:Class, or file.py:Class."""
    kwargs: dict[str, Any] = {}
    """Arguments after the env."""


class EnvConfig(Section):
    id: str
    """A Gymnasium id, module:Id, or file.py:Class (relative to the config file)."""
    kwargs: dict[str, Any] = {}
    """Arguments for the env's constructor."""
    wrappers: tuple[WrapperConfig, ...] = ()
    """Applied in order, innermost first. Each has a name and optional kwargs."""
    log_info: tuple[str, ...] = ()
    """Keys of the step's info whose numbers are averaged into the metrics."""
    files: tuple[str, ...] = ()
    """Data files beside your env's file to ship to a cluster with it, as glob patterns."""


class NetworkConfig(Section):
    name: str = "mlp"
    """table, linear, mlp, nature, compact, impala, or file.py:Class."""
    dueling: bool = True
    """Split the head into a state value and advantages."""
    hidden: Annotated[tuple[Annotated[Count, Field(le=65_536)], ...], Field(min_length=1)] = (128, 128)
    """Widths of the mlp's layers."""
    layer_norm: bool = True
    """Normalise the mlp's layers."""
    spectral_norm: bool = False
    """Normalise the impala network's residual layers."""
    head: Literal["scalar", "categorical", "quantile"] = "scalar"
    """Learn each return's mean, or its distribution: categorical is C51 and quantile is IQN."""
    atoms: Annotated[Whole, Field(ge=2, le=1001)] = 51
    """Returns that a categorical head has a probability for."""
    value_range: tuple[Real, Real] = (-10.0, 10.0)
    """The lowest and highest of them. Discounted returns outside this range cannot be told apart."""
    quantiles: Annotated[Count, Field(le=256)] = 8
    """Levels that a quantile head samples in the loss, and averages when it acts."""
    noisy: bool = False
    """Explore by learned noise in the head's layers, on top of epsilon. Evaluation has no noise."""
    memory: Annotated[Whole, Field(ge=0, le=8192)] = 0
    """Width of an LSTM before the head, for partly observed tasks. 0 is none. With one, a sample is a sequence."""
    value_rescaling: bool = False
    """Learn roughly the square root of values, in place of clipping rewards."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """auto uses bfloat16 for image networks where the hardware has it. The last layer is always float32."""
    kwargs: dict[str, Any] = {}
    """Arguments for your own network's constructor."""


class AgentConfig(Section):
    gamma: Fraction = 0.99
    """Discount per env step."""
    n_step: Annotated[Count, Field(le=1000)] = 3
    """Rewards summed before bootstrapping."""
    double: bool = True
    """Double Q: the online network chooses the next action and the target network scores it."""
    loss: Literal["huber", "squared"] = "squared"
    """Loss on the TD error."""
    munchausen: bool = False
    """Soft targets that add the scaled log-policy to the reward."""
    sequence_length: Annotated[Count, Field(le=1000)] = 32
    """With a memory: steps learned from in one sequence. Sequences overlap by half."""
    burn_in: Annotated[Whole, Field(ge=0, le=1000)] = 8
    """With a memory: earlier steps replayed only to refresh the stored state."""
    clip_rewards: bool = False
    """Learn from rewards clipped to [-1, 1]. Reported returns stay raw."""
    terminal_on_life_loss: bool = False
    """Atari: do not bootstrap across a lost life. The game itself goes on."""


class ExplorationConfig(Section):
    kind: Literal["schedule", "ladder"] = "schedule"
    """schedule lowers one epsilon over time; ladder gives each env its own, as in Ape-X."""
    start: Fraction = 1.0
    """Epsilon at the first env step. With pretraining on demonstrations, the default is exploration.end."""
    end: Fraction = 0.05
    """Epsilon once the schedule has run out."""
    env_steps: Count = 20_000
    """Length of the schedule."""
    base: Fraction = 0.4
    """Env i of N explores with base ** (1 + alpha * i / (N - 1))."""
    alpha: Annotated[Real, Field(ge=0)] = 7.0
    """The ladder's steepness."""


class ActorsConfig(Section):
    count: Annotated[Whole, Field(ge=0, le=MAX_ACTORS)] | Auto = "auto"
    """Actor processes. Can be edited in RUN/config.yaml while the run is live. 0 learns offline from demos."""
    envs_per_actor: Annotated[Count, Field(le=4096)] | Auto = "auto"
    """Envs that each actor steps together. auto is 16, or fewer if a replay ratio needs fewer from so many actors."""


class ReplayConfig(Section):
    capacity: Annotated[Count, Field(le=2_000_000_000)] = 200_000
    """Env steps held, over all shards."""
    shards: Annotated[Count, Field(le=256)] | Auto = "auto"
    """Replay processes."""
    min_size: Count = 2000
    """Env steps held before learning starts. Actions are random until then."""
    samples_per_insert: Annotated[Positive, Field(le=100_000)] | None = 16.0
    """Samples trained on per env step; whichever side is ahead waits. null lets both run free."""
    priority_exponent: Fraction = 0.5
    """Items are drawn in proportion to priority ** this. 0 is uniform."""
    importance_exponent: Fraction = 0.5
    """How fully importance weights undo the bias of prioritized sampling."""
    first_priority: Annotated[Real, Field(ge=0)] = 0.0
    """The least priority that a new item gets. Set above most TD errors, it has every item trained on soon."""
    tls: bool = False
    """Encrypt replay traffic, with a certificate made for the run."""


class LearnerConfig(Section):
    batch_size: Annotated[Count, Field(le=65_536)] = 256
    """Samples per update."""
    learning_rate: Positive = 1e-3
    """The optimizer's step size."""
    final_learning_rate: Positive | None = None
    """If set, the learning rate moves linearly to this over decay_steps."""
    decay_steps: Count = 50_000
    """Learner steps over which the learning rate decays."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """rmsprop is the centered kind, with decay 0.95."""
    optimizer_epsilon: Positive = 1e-5
    """Added to the optimizer's denominator."""
    max_grad_norm: Positive | None = 10.0
    """Gradients are scaled down to this norm."""
    target_every: Count = 50
    """Learner steps between copies to the target network."""
    publish_every: Count = 8
    """Fewest learner steps between versions of the weights. Under a replay ratio, actors ask for each version."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """auto, cpu, cuda or cuda:N."""
    threads: Annotated[Count, Field(le=1024)] | Auto = "auto"
    """CPU threads for the update."""


class EvalConfig(Section):
    episodes: Annotated[Whole, Field(ge=0, le=100_000)] = 10
    """Greedy episodes per evaluation. 0 turns the evaluator off."""
    confirm_episodes: Annotated[Whole, Field(ge=0, le=100_000)] = 50
    """Fresh episodes that must also reach stop.eval_return before the run stops."""
    cpu_share: Annotated[Positive, Field(le=1)] = 0.15
    """The share of one core that evaluation may use, besides confirming stop.eval_return."""
    max_episode_steps: Count = 27_000
    """An episode that lasts longer is cut and scored as it stands."""
    average_steps: Annotated[Whole, Field(ge=0)] = 0
    """Score the mean of the weights over this many learner steps, which often plays better. 0 scores the newest."""


class StopConfig(Section):
    env_steps: Count | None = 1_000_000
    """The run ends at whichever of these comes first."""
    learner_steps: Count | None = None
    """Updates."""
    seconds: Positive | None = None
    """Wall time, summed over resumes."""
    eval_return: Real | None = None
    """Mean greedy return. The weights that reach it become the run's policy."""


class DemosConfig(Section):
    path: str | None = None
    """Someone else's experience: a .npz file or a Minari dataset's folder (relative to the config file)."""
    fraction: Annotated[Positive, Field(lt=1)] = 0.25
    """The share of each batch that comes from it, once actors run."""
    pretrain_steps: Annotated[Whole, Field(ge=0)] = 0
    """Updates on demonstrations alone, before actors take a step."""
    pretrain_return: Real | None = None
    """If set, actors also wait until the greedy policy scores this."""
    margin: Annotated[Real, Field(ge=0)] = 0.8
    """With actors: how far a demonstrated action's value is pushed above the others (DQfD)."""
    margin_weight: Annotated[Real, Field(ge=0)] = 1.0
    """The weight of that margin loss."""
    cql_weight: Annotated[Real, Field(ge=0)] | Auto = "auto"
    """With actors.count 0: the weight of the penalty on actions that the log lacks. auto follows its rewards' size."""


class CheckpointConfig(Section):
    every_s: Positive = 30.0
    """Seconds between checkpoints of the learner and the counters."""
    replay: bool = True
    """Also keep a snapshot of replay, for resume and for replacing a shard."""
    replay_every_s: Positive = 300.0
    """Seconds between replay snapshots. One is also taken when the run ends."""


class SupervisorConfig(Section):
    hang_timeout_s: Positive = 15.0
    """A role silent or stuck for this long (and ten times its longest step) is replaced."""
    start_timeout_s: Positive = 300.0
    """How long a role may take to start, and how long the run waits for a place for one that it needs."""
    max_failures: Count = 5
    """A role that dies this many times in a row without getting work done fails the run."""


class MonitoringConfig(Section):
    dashboard: bool = True
    """Serve the web page and the Prometheus endpoint while the run is live."""
    host: str = "127.0.0.1"
    """The address they listen on. They are read-only, and have no login."""
    port: Annotated[Whole, Field(ge=0, le=65_535)] = 0
    """0 takes any free port."""
    tensorboard: bool = True
    """Write TensorBoard event files."""


class Config(Section):
    preset: str | None = None
    """The preset that supplies whatever is not set here."""
    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    """Every random stream of the run derives from this."""
    env: EnvConfig
    network: NetworkConfig = NetworkConfig()
    agent: AgentConfig = AgentConfig()
    exploration: ExplorationConfig = ExplorationConfig()
    actors: ActorsConfig = ActorsConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    eval: EvalConfig = EvalConfig()
    stop: StopConfig = StopConfig()
    demos: DemosConfig = DemosConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    supervisor: SupervisorConfig = SupervisorConfig()
    monitoring: MonitoringConfig = MonitoringConfig()

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if self.replay.min_size > self.replay.capacity:
            raise ValueError(
                f"replay.min_size {self.replay.min_size} exceeds replay.capacity {self.replay.capacity}, "
                "so learning could never start; lower the first or raise the second"
            )
        if self.stop.eval_return is not None and not self.eval.episodes:
            raise ValueError(
                f"stop.eval_return {self.stop.eval_return:g} can never be seen with eval.episodes 0; "
                "raise eval.episodes or set stop.eval_return to null"
            )
        if self.actors.count == 0 and not self.demos.path:
            raise ValueError(
                "actors.count 0 leaves nothing to learn from; raise it, or set demos.path to learn offline"
            )
        for wrong, message in self._conflicts():
            if wrong:
                raise ValueError(message)
        return self

    def _conflicts(self) -> list[tuple[object, str]]:
        network, agent, demos = self.network, self.agent, self.demos
        extras = {"head": network.head != "scalar", "noisy": network.noisy, "memory": network.memory}
        layered = network.name in BUILT_IN_NETWORKS and network.name != "table"
        return [
            *(
                (
                    used and not layered,
                    f"network.{key} needs a built-in network with layers, which {network.name} is not",
                )
                for key, used in extras.items()
            ),
            (
                network.value_rescaling and network.head != "scalar",
                f"network.value_rescaling needs network.head scalar, not {network.head}; turn one of them off",
            ),
            (
                agent.munchausen and network.head == "categorical",
                "agent.munchausen does not work with network.head categorical; use scalar or quantile",
            ),
            (
                network.value_range[0] >= network.value_range[1],
                f"network.value_range {list(network.value_range)} must be [lowest, highest]",
            ),
            (
                network.memory and agent.burn_in > agent.sequence_length,
                f"agent.burn_in {agent.burn_in} exceeds agent.sequence_length {agent.sequence_length}; lower it",
            ),
            (
                demos.pretrain_steps and not demos.path,
                "demos.pretrain_steps has nothing to train on; set demos.path",
            ),
            (
                demos.path and not self.offline and self.learner.batch_size < 2,
                "learner.batch_size 1 has no room for both replay and demos.path; raise it",
            ),
            (
                demos.path and demos.pretrain_return is not None and not self.eval.episodes,
                "demos.pretrain_return can never be seen with eval.episodes 0; raise eval.episodes",
            ),
        ]

    @property
    def offline(self) -> bool:
        return self.actors.count == 0

    def shape_keys(self) -> dict[str, Any]:
        """The settings that a learner's saved state depends on. A user's file may move."""
        network = self.network.model_dump(exclude={"precision"}) | {"name": self.network.name.rpartition(":")[2]}
        return {f"network.{key}": value for key, value in network.items()} | {
            "learner.optimizer": self.learner.optimizer
        }

    def references(self) -> list[str]:
        """Every setting that may name the user's own code."""
        return [self.env.id, self.network.name, *(wrapper.name for wrapper in self.env.wrappers)]

    def with_references(self, move: Callable[[str], str]) -> Self:
        wrappers = tuple(wrapper.model_copy(update={"name": move(wrapper.name)}) for wrapper in self.env.wrappers)
        env = self.env.model_copy(update={"id": move(self.env.id), "wrappers": wrappers})
        network = self.network.model_copy(update={"name": move(self.network.name)})
        return self.model_copy(update={"env": env, "network": network})

    def ignored_keys(self) -> dict[str, str]:
        """The keys that have no effect under the other settings, each with the reason."""
        network, agent, ladder = self.network, self.agent, self.exploration.kind == "ladder"
        name, named, headed = network.name, f"network.name is {network.name}", f"network.head is {network.head}"
        schedule, rungs = (
            "exploration.start exploration.end exploration.env_steps",
            "exploration.base exploration.alpha",
        )
        rules = [
            (name != "mlp", named, "network.hidden network.layer_norm"),
            (name != "impala", named, "network.spectral_norm"),
            (name in BUILT_IN_NETWORKS, named, "network.kwargs"),
            (name in ("table", "linear"), named, "network.dueling"),
            (name not in BUILT_IN_NETWORKS, "the network is your own", "network.dueling network.precision"),
            (network.head != "categorical", headed, "network.atoms network.value_range"),
            (network.head != "quantile", headed, "network.quantiles"),
            (network.head != "scalar", headed, "agent.loss"),
            (not network.memory, "network.memory is 0", "agent.sequence_length agent.burn_in"),
            (agent.munchausen, "agent.munchausen is on", "agent.double"),
            (ladder, "exploration.kind is ladder", schedule),
            (not ladder, "exploration.kind is schedule", rungs),
            (
                not self.replay.priority_exponent,
                "replay.priority_exponent is 0",
                "replay.importance_exponent replay.first_priority",
            ),
            (not self.learner.final_learning_rate, "learner.final_learning_rate is null", "learner.decay_steps"),
            (not self.offline, "actors.count is not 0", "demos.cql_weight"),
            (self.offline, "actors.count is 0", "demos.margin demos.margin_weight demos.pretrain_return"),
            (not self.demos.path, "demos.path is null", "demos.margin demos.margin_weight demos.pretrain_return"),
        ]
        return {key: reason for applies, reason, keys in rules if applies for key in keys.split()}
