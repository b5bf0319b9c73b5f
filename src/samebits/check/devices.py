"""Which devices are here."""

import re
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from samebits.core.gpus import why_unusable


def gpus() -> list[str]:
    if not find_spec("torch"):
        return []
    import torch

    return [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]


def gpu_names(devices: Sequence[str]) -> dict[str, str]:
    return {
        device: sys.modules["torch"].cuda.get_device_name(device) for device in devices if device != "cpu"
    }


def problem_with(device: str) -> str | None:
    """Why samebits' own operators cannot run on a device that is present."""
    return None if device == "cpu" else why_unusable(sys.modules["torch"].device(device))


def fit_for_ours(present: Sequence[str]) -> tuple[list[str], list[str]]:
    """The devices on which samebits itself can run, and a line on each other."""
    unfit = {device: problem for device in present if (problem := problem_with(device))}
    lines = [f"{device}: {problem}" for device, problem in unfit.items()]
    return [device for device in present if device not in unfit], lines


def sorted_out(wanted: Sequence[Any]) -> tuple[list[str], list[str]]:
    """The devices that are present, and a line on each that is not."""
    present, absent = [], []
    for device in dict.fromkeys(map(str, wanted)):
        if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]*))?", device):
            raise ValueError(f"a device must be 'cpu', 'cuda' or such as 'cuda:1', got {device!r}")
        if device == "cpu" or ("cuda:0" if device == "cuda" else device) in gpus():
            present.append(device)
        elif find_spec("torch"):
            absent.append(
                f"{device}: PyTorch finds {'only ' + ', '.join(gpus()) if gpus() else 'no GPU'} here"
            )
        else:
            absent.append(f"{device}: PyTorch is not installed")
    return present, absent
