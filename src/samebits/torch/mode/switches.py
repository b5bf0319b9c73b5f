"""Closes the ways around the dispatcher. These belong to the whole process, so threads share them."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decompositions
from torch._dynamo import eval_frame

from samebits import thread_limit
from samebits.core.patching import Switches
from samebits.core.undoing import Replacements, Undo
from samebits.torch import patch
from samebits.torch.mode import kept_results
from samebits.torch.mode.kernels import THREAD
from samebits.torch.warm_start import warm_start


def _throw(undo: Undo) -> None:
    undo.note(eval_frame._set_stance, eval_frame._stance)
    torch.compiler.set_stance("force_eager")
    if _has_torchvision():
        if "ultralytics" in sys.modules:  # it drops the rest of a batch if NMS is slow, as while it compiles
            warm_start()
        patch.SWITCHES.throw_until(undo)
    # The fast path runs only without gradients, and takes other steps.
    undo.note(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
    torch.backends.mha.set_fastpath_enabled(False)
    diversions: Replacements = [
        (decompositions, "_upsample_linear_vec", _interpolate_whole),
        (torch._C.ScriptFunction, "__call__", _without_fused_plan),
        (torch._C.ScriptMethod, "__call__", _without_fused_plan),
        (thread_limit, "default_count", thread_limit.count_of_pytorch),
        *kept_results.diversions(),
    ]
    undo.replace([(owner, name, _diverted(getattr(owner, name), ours)) for owner, name, ours in diversions])


SWITCHES = Switches(_throw)


@functools.cache
def _has_torchvision() -> bool:
    return importlib.util.find_spec("torchvision") is not None


def _diverted(original: Callable[..., Any], in_the_mode: Callable[..., Any]) -> Callable[..., Any]:
    def either(*args: Any, **kwargs: Any) -> Any:
        return in_the_mode(original, *args, **kwargs) if THREAD.is_reproducible else original(*args, **kwargs)

    return either


def _interpolate_whole(_: Any, input: torch.Tensor, *options: Any) -> torch.Tensor:
    """With deterministic algorithms on, `interpolate` takes itself apart in Python, but only for a GPU."""
    native = torch._C._nn
    return (native.upsample_bilinear2d if input.ndim == 4 else native.upsample_trilinear3d)(input, *options)


def _without_fused_plan(call: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
    """TorchScript keeps the plan of earlier calls, whose fused kernels no dispatcher sees."""
    script._debug_flush_compilation_cache()
    try:
        return call(script, *args, **kwargs)
    finally:
        script._debug_flush_compilation_cache()
