"""Layers that compute in their input's dtype, whatever dtype their parameters are kept in."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

LARGE_PRODUCT = 1 << 23
TALL = 1024
WIDE_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _OneDnnLinear(torch.autograd.Function):
    """torch gives float32 matrix products to MKL, which leaves an AMD processor's AVX-512 unused. oneDNN does not."""

    @staticmethod
    def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _OneDnnLinear.product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        (x, weight), (grad,), product = ctx.saved_tensors, grads, _OneDnnLinear.product
        of_x, _, of_bias = ctx.needs_input_grad
        of_weight = grad.T @ x if len(x) > TALL else product(grad.T, x.T)  # which copies both to transpose them
        return product(grad, weight.T) if of_x else None, of_weight, grad.sum(dim=0) if of_bias else None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    on_mkl = x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()
    if on_mkl and x.ndim == 2 and len(x) * weight.numel() >= LARGE_PRODUCT and WIDE_ONEDNN:
        return _OneDnnLinear.apply(x, weight, bias)
    return functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Conv(nn.Conv2d):
    bias: Tensor

    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """`scale` multiplies the input. It is applied to the weights, which are far smaller."""
        weight = self.weight if scale is None else self.weight * scale
        return functional.conv2d(x, weight.to(x.dtype), self.bias.to(x.dtype), self.stride, self.padding)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        # Only the CPU kernel takes mixed dtypes. Given bfloat16 parameters, it would also round its statistics.
        dtype = self.weight.dtype if x.is_cpu else x.dtype
        return functional.layer_norm(x, self.normalized_shape, self.weight.to(dtype), self.bias.to(dtype))


class NoisyLinear(Linear):
    """Factorised Gaussian noise (Fortunato et al. 2018), drawn afresh for each row while the layer is in training mode.

    (W + S * outer(f_out, f_in)) x is computed as W x + f_out * S (f_in * x), so no noisy matrix is ever built.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.spread = Linear(inputs, outputs)
        for parameter in self.spread.parameters():
            nn.init.constant_(parameter, 0.5 / inputs**0.5)

    def forward(self, x: Tensor) -> Tensor:
        mean = super().forward(x)
        return torch.addcmul(mean, _noise(mean), self.spread(_noise(x) * x)) if self.training else mean


def _noise(like: Tensor) -> Tensor:
    normal = torch.randn_like(like)
    return normal.abs().sqrt_().copysign_(normal)
