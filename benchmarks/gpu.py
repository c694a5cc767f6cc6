"""The Ape-X update and the whole `apex` run on a GPU, within 8 minutes and with no network. Prints Markdown tables.

Without a GPU the same measurements are made on the CPU, with a smaller batch and no more actors than cores.
"""

import argparse
import copy

import torch
from torch import Tensor, nn

from benchmarks import compare, jobs
from benchmarks.rigs import Rig, rate, rig
from qfleet_core import machine
from qfleet_learner.devices import choose_device

ACTOR_COUNTS = 1, 2, 4, 8, 12
GAME = "ALE/MsPacman-v5"


class PlainDueling(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        convolutions = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
        self.torso = nn.Sequential(*(nn.Sequential(layer, nn.ReLU()) for layer in convolutions), nn.Flatten())
        self.value, self.advantage = (
            nn.Sequential(nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, width)) for width in (1, actions)
        )

    def forward(self, frames: Tensor) -> Tensor:
        features = self.torso(frames / 255)
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(dim=1, keepdim=True)


def eager_samples_per_s(parts: Rig, device: torch.device, seconds: float) -> float:
    """The same update as most code has it, on a batch that is already on the device."""
    batch, online = parts.batch(device), PlainDueling(parts.spec.actions).to(device)
    target, optimizer = (
        copy.deepcopy(online),
        torch.optim.RMSprop(online.parameters(), 6.25e-5, 0.95, 1.5e-7, centered=True),
    )
    now, after = batch["observation:observation"], batch["next_observation:observation"]

    def update() -> int:
        with torch.no_grad():
            best = target(after).gather(1, online(after).argmax(dim=1, keepdim=True)).squeeze(1)
        taken = online(now).gather(1, batch["action"].long().unsqueeze(1)).squeeze(1)
        error = batch["reward"] + batch["discount"] * best - taken
        optimizer.zero_grad()
        (batch["weight"] * error.square() / 2).mean().backward()
        nn.utils.clip_grad_norm_(online.parameters(), 40)
        optimizer.step()
        return len(error.detach().abs().cpu())

    return rate(update, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10.0, help="time measured for each figure")
    seconds, device = parser.parse_args().seconds, choose_device("auto")
    on_gpu = device.type == "cuda"
    name = f"{torch.cuda.get_device_name() if on_gpu else 'no GPU'}, {machine.cores()} cores"
    settings = {"env.id": GAME, "learner.batch_size": 512 if on_gpu else 64}
    with rig("apex", settings | {"replay.shards": 4 if on_gpu else 1}) as parts:
        rows = {
            "plain eager PyTorch": {"rate": eager_samples_per_s(parts, device, seconds)},
            "bare update": {"rate": parts.bare_samples_per_s(seconds)},
            "fed from shards": {"rate": parts.fed_samples_per_s(seconds)},
        }
    print(compare.table(rows, {"rate": f"samples/s at batch {settings['learner.batch_size']}"}, name), flush=True)
    rows = {}
    for count in (count for count in ACTOR_COUNTS if on_gpu or count <= machine.cores()):
        run = {"actors.count": count, "replay.min_size": 10_000, "checkpoint.replay": False}
        rows[str(count)] = figures = jobs.steady_rates("apex", settings | run, seconds=2 * seconds)
        figures["frames"] = 4 * figures["env_steps_per_s"]
    print("\n" + compare.table(rows, {"frames": "frames/s", "samples_per_s": "samples/s"}, "actors"))


if __name__ == "__main__":
    main()
