"""The device that a learner computes on."""

import contextlib

import pynvml
import torch

from qfleet_core.errors import UsageError


def gpu_named(name: str) -> torch.device:
    if (index := int(name.partition(":")[2] or 0)) >= (count := torch.cuda.device_count()):
        raise UsageError(f"learner.device is {name}, but torch sees {count} GPUs here; set it to auto or cpu")
    return torch.device("cuda", index)


def choose_device(name: str) -> torch.device:
    """The device, made current. torch is asked about GPUs only when one may be used."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    torch.cuda.set_device(device := gpu_named(name))
    torch.backends.cudnn.benchmark = True
    return device


def gpu_gauges(device: torch.device) -> dict[str, float]:
    gauges: dict[str, float] = {
        "gpu_bytes": torch.cuda.memory_reserved(device),
        "gpu_total_bytes": torch.cuda.get_device_properties(device).total_memory,
    }
    with contextlib.suppress(pynvml.NVMLError, RuntimeError):  # a MIG slice, for one, has no such figure
        gauges["gpu_busy"] = torch.cuda.utilization(device) / 100
    return gauges
