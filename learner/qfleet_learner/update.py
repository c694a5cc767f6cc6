"""One gradient step, and all the state that the next one depends on."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor

from qfleet_core.config import BUILT_IN_NETWORKS, Config
from qfleet_core.networks import build_network
from qfleet_core.specs import Arrays, EnvSpec
from qfleet_learner.batches import WEIGHT, Tensors
from qfleet_learner.graph import Graphed
from qfleet_learner.losses import losses_of
from qfleet_learner.optimizer import Optimizer, learning_rate

STATISTICS = ("loss", "q", "td_error", "grad_norm")


def _compute_alone() -> None:
    """Both settings are each thread's own."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)


class Update:
    def __init__(self, config: Config, spec: EnvSpec, device: torch.device) -> None:
        self._config = config
        self.online = build_network(config.network, spec, device)
        self.target = build_network(config.network, spec, device).freeze(noisy=True)
        self._optimizer = Optimizer(config.learner, self.online, device)
        self.learner_steps = 0
        self.in_halves = False
        """Give half of each batch to a second thread. Only for networks whose forward pass changes no state."""
        self._helper = ThreadPoolExecutor(1, "half", _compute_alone)
        # A user's network may branch on values, which a graph would freeze.
        capturable = device.type == "cuda" and config.network.name in BUILT_IN_NETWORKS
        self._descend: Callable[[Tensors], Tensor] = Graphed(self._gradient_step) if capturable else self._gradient_step

    def __call__(self, tensors: Tensors) -> Tensor:
        """Train on one batch. Returns its new priorities followed by the STATISTICS, on the device."""
        settings = self._config.learner
        if self.learner_steps % settings.target_every == 0:
            self.target.load_state_dict(self.online.state_dict())
        if settings.final_learning_rate:
            self._optimizer.rate.fill_(learning_rate(settings, self.learner_steps))
        self.learner_steps += 1
        return self._descend(tensors)

    def _gradient_step(self, tensors: Tensors) -> Tensor:
        size = len(tensors[WEIGHT])
        if self.in_halves:
            first, second = ({name: t.chunk(2)[half] for name, t in tensors.items()} for half in (0, 1))
            other = self._helper.submit(self._add_gradients, second, size)
            rows = torch.cat([self._add_gradients(first, size), other.result()], dim=1)
        else:
            rows = self._add_gradients(tensors, size)
        return torch.cat([rows[2], rows.mean(dim=1), self._optimizer.step().unsqueeze(0)])

    def _add_gradients(self, tensors: Tensors, batch_size: int) -> Tensor:
        """Returns each item's loss, value and priority, as [3, N]."""
        losses = losses_of(self._config, self.online, self.target, tensors)
        (losses.loss @ tensors[WEIGHT] / batch_size).backward()
        return torch.stack([losses.loss.detach(), losses.q_taken, losses.priority])

    def _tensors(self) -> Tensors:
        parts = {"online": self.online.state_dict(), "target": self.target.state_dict()}
        parts["optimizer"] = self._optimizer.state
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def state(self) -> Arrays:
        return to_arrays(self._tensors())

    def restore(self, state: Arrays, learner_steps: int) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.tensor(state[name]))
        self.learner_steps = learner_steps


def to_arrays(tensors: Tensors) -> Arrays:
    """Copies in main memory. NumPy has no bfloat16, and float32 holds one exactly."""
    widened = {name: t.float() if t.dtype == torch.bfloat16 else t for name, t in tensors.items()}
    return {name: t.to("cpu", copy=True, memory_format=torch.contiguous_format).numpy() for name, t in widened.items()}
