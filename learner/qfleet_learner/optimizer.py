"""Adam and centered RMSProp with gradient clipping, on torch's multi-tensor kernels.

torch.optim's classes import the compiler stack, which takes longer than all the rest of a run's start.
Nothing here reads a value back from the device, so a step can be captured in a CUDA graph.
"""

import torch
from torch import Tensor, nn

from qfleet_core.config import LearnerConfig

RMSPROP_DECAY = 0.95


def learning_rate(config: LearnerConfig, learner_steps: int) -> float:
    final = config.final_learning_rate or config.learning_rate
    return config.learning_rate + (final - config.learning_rate) * min(1.0, learner_steps / config.decay_steps)


class Optimizer:
    def __init__(self, config: LearnerConfig, network: nn.Module, device: torch.device) -> None:
        self._config = config
        named = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self._parameters: list[Tensor] = list(named.values())
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._count = torch.zeros((), device=device)
        self.rate = torch.tensor(config.learning_rate, device=device)
        self.state = {"count": self._count}
        for name, mean, square in zip(named, self._means, self._squares, strict=True):
            self.state |= {f"mean/{name}": mean, f"square/{name}": square}

    @torch.no_grad()
    def step(self) -> Tensor:
        """Apply and clear the gradients. Returns their norm before clipping."""
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self._parameters]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
        limit = self._config.max_grad_norm
        excess = (norm / limit).clamp_(min=1) if limit else None
        self._count += 1
        (self._adam if self._config.optimizer == "adam" else self._rmsprop)(grads, excess)
        for parameter in self._parameters:
            parameter.grad = None
        return norm

    def _adam(self, grads: list[Tensor], excess: Tensor | None) -> None:
        torch._fused_adam_(
            self._parameters,
            grads,
            self._means,
            self._squares,
            [],
            [self._count] * len(grads),
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._config.optimizer_epsilon,
            amsgrad=False,
            maximize=False,
            grad_scale=excess,
        )

    def _rmsprop(self, grads: list[Tensor], excess: Tensor | None) -> None:
        """parameter -= rate * grad / sqrt(E[grad^2] - E[grad]^2 + epsilon)"""
        if excess is not None:
            torch._foreach_div_(grads, excess)
        torch._foreach_lerp_(self._means, grads, 1 - RMSPROP_DECAY)
        torch._foreach_mul_(self._squares, RMSPROP_DECAY)
        torch._foreach_addcmul_(self._squares, grads, grads, 1 - RMSPROP_DECAY)
        spreads = torch._foreach_addcmul(self._squares, self._means, self._means, -1)
        torch._foreach_clamp_min_(spreads, 0.0)
        torch._foreach_add_(spreads, self._config.optimizer_epsilon)
        torch._foreach_sqrt_(spreads)
        torch._foreach_mul_(grads, self.rate)
        torch._foreach_addcdiv_(self._parameters, grads, spreads, -1)
