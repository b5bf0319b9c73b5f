"""What one row of the benchmark is."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

Call = Callable[[], Any]
Goals = dict[str, tuple[float, float]]  # by device: the speed-up required, and the one aimed for


class Case(NamedTuple):
    operator: str
    name: str
    sizes: list[int]
    prepare: Callable[
        [str, str | None], Call
    ]  # takes "samebits" or "torchvision", and a device as `placed` does
    goals: Goals
    devices: tuple[str, ...] = ("cpu", "cuda")
    equals_torchvision: bool = True  # on the CPU
    other_cpu_peers: Callable[[], dict[str, Call]] = dict


def placed(device: str | None, *arrays: np.ndarray) -> list[Any]:
    """Tensors on `device`. Without one, the NumPy arrays."""
    return [torch.from_numpy(array).to(device) if device else array for array in arrays]
