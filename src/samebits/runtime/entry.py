"""What every operator does first: it sees who is calling, and with whose arrays."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from samebits.core.arrays import is_tensor, unlisted
from samebits.core.dlpack import call_through_dlpack
from samebits.core.errors import ForeignArrayError, TensorWithoutValuesError, UnsupportedSetupError
from samebits.core.gpus import why_unusable
from samebits.core.operands import tracks_gradient
from samebits.runtime.cpu.subnormals import SUBNORMAL, keeps_subnormals
from samebits.runtime.forking import load
from samebits.runtime.replay import replaying
from samebits.runtime.tangents import refusing_tangents
from samebits.thread_limit import CALLER

F = TypeVar("F", bound=Callable[..., Any])

EAGER: dict[str, Callable[..., Any]] = {}
"""Each operator and helper as it runs on real NumPy arrays and tensors."""

PUBLIC: dict[str, Callable[..., Any]] = {}
"""Each operator as users call it."""

LAYERS: set[str] = set()
"""The names of those whose algorithms may hold a fused multiply-add. Most have no gradient."""

call_traced: Any = None
"""Hands a traced call to `torch.ops`. Those are built on the operators, so `samebits` sets this."""

Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes the arguments of a call whose first is a plain CUDA tensor, and gives the result or else None."""

_SHORTCUT_MAKERS: dict[str, Callable[[], Shortcut]] = {}


class _Thread(threading.local):
    wrapper: Callable[..., Any] | None = None
    """With one, the thread's public calls become `wrapper(name, run, args, kwargs)`."""


WRAPPING = _Thread()


def has_recent_torch() -> bool:
    """Whether one is imported that can say if a call is being traced, as recent ones can."""
    torch = sys.modules.get("torch")
    try:
        return torch is not None and torch._C._dynamo.eval_frame.get_eval_frame_callback is not None
    except AttributeError:
        return False


# What `torch.compiler.assume_constant_result` does. Dynamo would otherwise walk all of `sys.modules`, and
# fail if anything were imported meanwhile.
has_recent_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _has_tensors(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Not by `is_tensor`, which would have Dynamo read `sys.modules`."""
    import torch

    return any(isinstance(each, torch.Tensor) for each in unlisted([*args, *kwargs.values()]))


def old_torch_error() -> UnsupportedSetupError:
    return UnsupportedSetupError(
        f"samebits needs PyTorch 2.11 or later for tensors, and this is {sys.modules['torch'].__version__}. "
        "Upgrade it, or pass NumPy arrays, such as tensor.numpy()"
    )


def differentiable(*args: Any, **kwargs: Any) -> Any:
    """That of `runtime.autograd`, which loads PyTorch."""
    return load("samebits.runtime.autograd").differentiable(*args, **kwargs)


def helper_operator(function: F) -> F:
    """One that only gradients and `torch.ops` call."""
    shielded = EAGER[function.__name__] = keeps_subnormals(refusing_tangents(function))
    return cast(F, shielded)


def operator(function: F) -> F:
    return cast(F, _public(function, keeps_subnormals(refusing_tangents(function))))


def index_operator(function: F) -> F:
    """One that returns only indices, so that no derivative can go missing."""
    return cast(F, _public(function, keeps_subnormals(function)))


def shortened(function: F) -> F:
    """Under `operator`: the family's `cuda/shortcut.py` has a `Shortcut` of the same name."""
    module, name = function.__module__.removesuffix("api") + "cuda.shortcut", function.__name__
    _SHORTCUT_MAKERS[name] = lambda: getattr(load(module), name)
    return function


def replayed(function: F) -> F:
    """Under `operator`: on a GPU it keeps the rules of `runtime.replay`."""
    _SHORTCUT_MAKERS[function.__name__] = lambda: replaying(function, _current_gpu(), is_operator=True)
    return function


def layer(function: F) -> F:
    """An operator of `samebits.nn`."""
    return operator(_forward_only(function))


def inner_layer(function: F) -> F:
    """A layer that is not public."""
    return helper_operator(_forward_only(function))


def differentiable_layer(function: F) -> F:
    """A layer that ties its own result to its gradient. It goes under `operator` or `helper_operator`."""
    return _as_layer(function, has_gradient=True)


def _current_gpu() -> Callable[[], int]:
    """What tells its number. Only Triton's interpreter gets here without CUDA."""
    torch = sys.modules["torch"]
    return torch._C._cuda_getDevice if torch.cuda.is_available() else int


def _forward_only(function: F) -> F:
    """Grad mode is no reason to refuse a call, since weights track gradients in inference too."""
    return _as_layer(function, has_gradient=False)


def _as_layer(function: F, has_gradient: bool) -> F:
    LAYERS.add(function.__name__)
    on_gpu = functools.cache(lambda: replaying(function, _current_gpu()))

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if args and is_tensor(args[0]) and args[0].is_cuda:
            result = on_gpu()(args, kwargs)
            if result is not None:
                return result
        if not has_gradient and tracks_gradient((*args, *kwargs.values()) if kwargs else args):
            return load("samebits.runtime.missing_gradient").call(function, args, kwargs)
        return function(*args, **kwargs)

    return cast(F, guarded)


def _public(function: Callable[..., Any], shielded: Callable[..., Any]) -> Callable[..., Any]:
    """A plain call costs one frame and a few tests. All else takes a detour."""
    name = function.__name__
    EAGER[name] = shielded
    shortcut: Shortcut | None = None

    def first_shortcut(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        nonlocal shortcut
        if why_unusable(args[0].device):
            return None
        shortcut = found = _SHORTCUT_MAKERS[name]()
        return found(args, kwargs)

    if name in _SHORTCUT_MAKERS:
        shortcut = first_shortcut

    def unwrapped(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, WRAPPING.wrapper = WRAPPING.wrapper, None
        try:
            return entry(*args, **kwargs)
        finally:
            WRAPPING.wrapper = before

    def entry(*args: Any, **kwargs: Any) -> Any:
        run = function
        if has_recent_torch():
            import torch

            if (
                torch.compiler.is_compiling()
                or torch._C._is_tracing()
                or torch._C._len_torch_dispatch_stack()
                or torch._C._dynamo.eval_frame.get_eval_frame_callback()  # it would trace the frames inside
            ):
                if _has_tensors(args, kwargs):
                    return call_traced(name, args, kwargs)
                # No graph can hold this call.
                return torch.compiler.disable(call_through_dlpack)(shielded, args, kwargs)
            if WRAPPING.wrapper is not None:
                return WRAPPING.wrapper(name, unwrapped, args, kwargs)
            if torch.autograd.forward_ad._current_level >= 0:
                run = shielded
            elif shortcut is not None and args and type(args[0]) is torch.Tensor and args[0].is_cuda:
                result = shortcut(args, kwargs) if SUBNORMAL + SUBNORMAL > 0 else None
                if result is not None:
                    return result
        elif hasattr(sys.modules.get("torch"), "Tensor") and _has_tensors(args, kwargs):
            raise old_torch_error()
        before, CALLER.arguments = CALLER.arguments, (args, kwargs)
        try:
            return run(*args, **kwargs) if SUBNORMAL + SUBNORMAL > 0 else shielded(*args, **kwargs)
        except ForeignArrayError:
            is_foreign = True
        except TensorWithoutValuesError:
            is_foreign = False
        finally:
            CALLER.arguments = before
        return call_through_dlpack(shielded, args, kwargs) if is_foreign else call_traced(name, args, kwargs)

    # torch.compile counts recompilations for each code object, and gives up after a few.
    entry.__code__ = entry.__code__.replace(co_name=name, co_qualname=name)
    PUBLIC[name] = public = functools.wraps(function)(entry)
    public.__module__ = function.__module__.removesuffix(".api")  # pickles name the family, and not its file
    return public
