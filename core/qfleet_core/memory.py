"""An LSTM whose state is one float32 tensor [B, 2 * width]: its output, then its cell."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Memory(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, width, batch_first=True)
        with torch.no_grad():
            self.lstm.get_parameter("bias_ih_l0")[width : 2 * width] += 1  # the forget gate starts open

    def initial_state(self, batch: int) -> Tensor:
        return self.lstm.get_parameter("bias_ih_l0").new_zeros(batch, 2 * self.lstm.hidden_size)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step, [B, W], in plain operations: they start quicker than the fused kernel, and they export."""
        input_weight, state_weight, input_bias, state_bias = self.lstm.parameters()
        output, cell = state.chunk(2, dim=1)
        gates = functional.linear(features.float(), input_weight, input_bias)
        gates = gates + functional.linear(output, state_weight, state_bias)
        admit, keep, candidate, reveal = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        output = reveal.sigmoid() * cell.tanh()
        return output, torch.cat([output, cell], dim=1)

    def unroll(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Many steps, [B, T, W]."""
        outputs, last = self.lstm(features.float(), tuple(part.contiguous() for part in state[None].chunk(2, dim=2)))
        return outputs, torch.cat(last, dim=2)[0]
