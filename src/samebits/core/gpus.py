"""Which GPUs samebits runs on."""

import functools
import importlib
import sys
from typing import Any

from samebits.core.errors import UnsupportedSetupError

GENERATIONS = (70, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121)
"""The compute capabilities for which the machine code is audited."""

_INSTEAD = "Move the arrays to the CPU, which gives the same bits"


def require_cuda_extra() -> None:
    try:
        importlib.import_module("torch")
        importlib.import_module("triton")
    except ImportError as error:
        raise ImportError(
            "CUDA arrays need PyTorch and Triton, which come with the `cuda` extra, samebits[cuda]: "
            'run pip install ".[cuda]" in a checkout of samebits'
            if sys.platform == "linux"
            else _not_on_linux()
        ) from error


def require_usable(device: Any) -> None:
    """Compiling for any other `torch.device` fails obscurely, or ends the process."""
    torch = sys.modules["torch"]
    if torch.version.hip:  # which calls AMD's devices "cuda"
        raise UnsupportedSetupError(
            f"samebits runs on NVIDIA's GPUs only, and this PyTorch is built for ROCm. {_INSTEAD}"
        )
    require_cuda_extra()
    if device.type != "cuda":  # Triton's interpreter
        return
    if sys.platform != "linux":
        raise UnsupportedSetupError(_not_on_linux())
    major, minor = torch.cuda.get_device_capability(device)
    card = f"{torch.cuda.get_device_name(device)} (sm_{major}{minor})"
    if 10 * major + minor not in GENERATIONS:
        known = ", ".join(f"sm_{each}" for each in GENERATIONS)
        raise UnsupportedSetupError(f"samebits does not run on {card}, but only on {known}. {_INSTEAD}")
    version, oldest = sys.modules["triton"].__version__, (3, 7 if major == 11 else 6)
    if tuple(map(int, version.split(".")[:2])) < oldest:
        raise UnsupportedSetupError(
            f"on {card}, samebits needs Triton {oldest[0]}.{oldest[1]} or later, and this is {version}"
        )


def why_unusable(device: Any) -> str | None:
    return _reason(device)


why_unusable._dynamo_marked_constant = True  # type: ignore[attr-defined]  # so Dynamo runs it, while tracing


@functools.cache
def _reason(device: Any) -> str | None:
    try:
        require_usable(device)
    except (ImportError, UnsupportedSetupError) as error:
        return str(error)
    return None


def _not_on_linux() -> str:
    return f"on a GPU, samebits needs Triton and Linux or WSL, and this is {sys.platform}. {_INSTEAD}"
