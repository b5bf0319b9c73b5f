"""The code that PyTorch's sampling functions run while they are patched.

It runs among their globals and with their defaults, so each stand-in has to import this module.
"""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from samebits.core.errors import UnsupportedSetupError
from samebits.ops.sampling.params import GRID_MODES, TAPS
from samebits.runtime.entry import PUBLIC
from samebits.torch.fallback import ORIGINALS, against_tensors, warn_once
from samebits.torch.mode.kernels import THREAD

SCRIPT_WARNING = (
    "TorchScript graphs hold PyTorch's own sampling operators, and so are outside samebits' promise. "
    "Undo the patch to silence this, or use torch.export, which keeps ours."
)
_NARROW = torch.float16, torch.bfloat16
_FLOATS = *_NARROW, torch.float32, torch.float64


def grid_sample(input: Any, grid: Any, mode: Any, padding_mode: Any, align_corners: Any) -> Any:
    import samebits.torch.sampling_stand_ins as here

    return here.ours_or_theirs("grid_sample", (input, grid), (mode, padding_mode, align_corners))


def interpolate(
    input: Any,
    size: Any,
    scale_factor: Any,
    mode: Any,
    align_corners: Any,
    recompute_scale_factor: Any,
    antialias: Any,
) -> Any:
    import samebits.torch.sampling_stand_ins as here

    options = size, scale_factor, mode, align_corners, recompute_scale_factor, antialias
    return here.ours_or_theirs("interpolate", (input,), options)


def ours_or_theirs(name: str, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    # PyTorch's code calls back here after an override, and in the mode it reaches our layers by itself.
    if torch.overrides.has_torch_function(tensors) or THREAD.is_reproducible or _is_leaving_pytorch():
        return ORIGINALS[name](*tensors, *options)
    # In compiled code a refusal would come too late, so what can be told beforehand is.
    reason = against_tensors(tensors) or _against_call(name, tensors, options)
    if reason is None:
        try:
            return PUBLIC[name](*_autocast(name, tensors), *options)
        except (TypeError, ValueError, UnsupportedSetupError) as refusal:
            reason = str(refusal)
    result = ORIGINALS[name](*tensors, *options)  # it has the last word on what its function takes
    warn_once(name, reason, "PyTorch")
    return result


def _is_leaving_pytorch() -> bool:
    is_traced = not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing()
    if (is_traced or torch.compiler.is_compiling()) and torch.onnx.is_in_onnx_export():
        return True
    if is_traced:
        warnings.warn(SCRIPT_WARNING, stacklevel=4)
    return is_traced


def _against_call(name: str, tensors: tuple[Any, ...], options: tuple[Any, ...]) -> str | None:
    image = tensors[0]
    mode, modes = (options[0], GRID_MODES) if name == "grid_sample" else (options[2], tuple(TAPS))
    if image.ndim != 4:
        return f"it takes only images of 4 dimensions, got {image.ndim}"
    if image.dtype not in _FLOATS:
        return f"it takes only floats, got {image.dtype}"
    if mode not in modes:
        return f"it has no mode {mode!r}"
    for each in tensors:
        if each._python_dispatch and not isinstance(each, (FakeTensor, FunctionalTensor)):
            return f"a {type(each).__name__} does not hold its own values"
    return None


def _autocast(name: str, tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The types that PyTorch's own function would run in."""
    device = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(device):
        return tensors
    if name == "interpolate":
        stays = device == "cpu"
    else:
        stays = device == "cuda" and tensors[0].dtype == tensors[1].dtype
    return tensors if stays else tuple([each.float() if each.dtype in _NARROW else each for each in tensors])
