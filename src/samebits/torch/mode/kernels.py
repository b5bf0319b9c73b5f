"""Makes a kernel of each rule, for every overload, and registers them all."""

import functools
import inspect
import threading
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.core.arrays import type_name, unlisted
from samebits.core.undoing import Undo
from samebits.runtime import missing_gradient
from samebits.runtime.cpu.subnormals import SUBNORMAL
from samebits.torch.mode import dispatch, refusals
from samebits.torch.mode.dispatch import Operation, backward_pass, intercept, is_autocasting, is_tracing
from samebits.torch.mode.exact import EXACT
from samebits.torch.mode.refusals import RefusalError
from samebits.torch.mode.rules import RULES, Rule
from samebits.torch.mode.rules.casts import REAL

Arguments = tuple[Any, ...]
Run = Callable[[Arguments, dict[str, Any]], Any]
Watcher = Callable[[str, Run, Arguments, dict[str, Any]], Any]
"""Takes an operation's name, what runs it, and its arguments. It returns the result."""


class _Thread(threading.local):
    is_reproducible = False
    watcher: Watcher | None = None
    innermost = Undo()  # of a `with`. It is kept here, since one object may serve several


THREAD = _Thread()
_INSTALLING = threading.Lock()


def meaning_of(overload: str) -> Rule | str | None:
    """Its rule, or the reason why it is exact."""
    name, _, variant = overload.removeprefix("aten::").partition(".")
    for stem in name, name.removesuffix("_"):
        for key in f"{stem}.{variant or 'default'}", stem:
            if found := EXACT.get(key) or RULES.get(key):
                return found
    return None


def install() -> None:
    """None of it runs until a thread turns the key on."""
    with _INSTALLING:
        _register_all()


@functools.cache
def _register_all() -> None:
    for overload in dispatch.overloads():
        meaning = meaning_of(overload)
        if isinstance(meaning, Rule):
            operation = dispatch.operation(overload)
            dispatch.register(overload, _kernel(operation, _by_rule(operation, meaning)))
        elif meaning:
            dispatch.register(overload)
        elif overload.startswith("samebits::"):  # under a dispatch mode, PyTorch cannot find a fallback
            dispatch.register(overload, _other(dispatch.operation(overload)))
    dispatch.register_fallback(lambda operation, /, *args, **kwargs: _other(operation)(*args, **kwargs))


def _kernel(operation: Operation, run: Run) -> Callable[..., Any]:
    name = str(operation.overloadpacket)

    def as_pytorch_does(args: Arguments, kwargs: dict[str, Any]) -> Any:
        return operation(*args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        try:
            intercept(False)  # so a rule's own steps are PyTorch's, and must be exact ones
            if THREAD.watcher is None:
                return run(args, kwargs)
            return THREAD.watcher(name, run if THREAD.is_reproducible else as_pytorch_does, args, kwargs)
        finally:
            intercept(True)

    return kernel


@functools.cache
def _other(operation: Operation) -> Callable[..., Any]:
    """It has no rule, or its library was loaded late."""
    if isinstance(rule := RULES.get(operation.name()), Rule):
        return _kernel(operation, _by_rule(operation, rule))

    # One without tensors is a question, such as which CUDA a library was built for. Importing may ask it.
    is_exempt = operation.namespace == "samebits" or "Tensor" not in str(operation._schema)

    def run(args: Arguments, kwargs: dict[str, Any]) -> Any:
        if not (is_exempt or _has_no_values(args, kwargs)) and (reason := refusals.reason_against(operation)):
            raise refusals.refused(operation, reason)
        return operation(*args, **kwargs)

    return _kernel(operation, run)


def _by_rule(operation: Operation, rule: Rule) -> Run:
    schema = operation._schema
    has_lists = any("List" in str(each.type) and "Tensor" in str(each.type) for each in schema.arguments)
    outs = [each.name for each in schema.arguments if each.is_out]
    finish = _finisher(operation, outs)
    if outs:
        rule = rule._replace(function=_without_outs(rule.function, outs))
    at_once = rule.in_place if schema.name.endswith("_") else None

    def run(args: Arguments, kwargs: dict[str, Any]) -> Any:
        values = (*args, *kwargs.values()) if kwargs else args
        is_tracked = False
        try:
            if is_refusing():
                raise RefusalError(_reason_against_state())
            for value in unlisted(values) if has_lists else values:
                if isinstance(value, Tensor):
                    is_usual = value.dtype in REAL and value.layout is torch.strided
                    if not (is_usual and (value.is_cuda or value.is_cpu)):
                        if _has_no_values(args, kwargs):
                            return operation(*args, **kwargs)
                        raise RefusalError(_reason_against_tensor(value))
                    is_tracked |= value.requires_grad
                elif type(value) is complex:
                    raise RefusalError("it has a complex number, and only real ones are covered")
            if is_tracked and not rule.is_copy and torch.is_grad_enabled():
                result = missing_gradient.tied(
                    str(operation.overloadpacket), lambda: rule.function(*args, **kwargs), unlisted(values)
                )
            elif at_once and at_once(*args, **kwargs) is not NotImplemented:
                return args[0]
            else:
                result = rule.function(*args, **kwargs)
            return finish(result, args, kwargs) if finish else result
        except RefusalError as refusal:
            raise refusals.refused(operation, refusal) from None
        except (TypeError, ValueError) as error:  # behind an operator such as @, Python hides a TypeError
            raise RuntimeError(f"{refusals.called(operation)}: {error}") from error

    return run


def _without_outs(function: Callable[..., Any], outs: list[str]) -> Callable[..., Any]:
    """An `out` decides the type of a sum or a range."""
    parameter = inspect.signature(function).parameters.get("dtype")
    takes_type = parameter is not None and parameter.kind is parameter.KEYWORD_ONLY

    def functional(*args: Any, **kwargs: Any) -> Any:
        first, *_ = [kwargs.pop(name) for name in outs]
        return function(*args, **({"dtype": first.dtype} if takes_type else {}) | kwargs)

    return functional


def _finisher(
    operation: Operation, outs: list[str]
) -> Callable[[Any, Arguments, dict[str, Any]], Any] | None:
    """What puts a rule's result where an in-place or `out` form wants it."""

    def in_place(result: Tensor, args: Arguments, _: dict[str, Any]) -> Tensor:
        if result.shape != args[0].shape:
            raise ValueError(f"the result has shape {tuple(result.shape)}, and not {tuple(args[0].shape)}")
        return _stored(result, args[0])

    def into_outs(result: Any, _: Arguments, kwargs: dict[str, Any]) -> Any:
        filled = [
            _stored(
                each, kwargs[name] if kwargs[name].shape == each.shape else kwargs[name].resize_(each.shape)
            )
            for name, each in zip(outs, unlisted([result]), strict=True)
        ]
        return tuple(filled) if outs[1:] else filled[0]

    return into_outs if outs else in_place if operation._schema.name.endswith("_") else None


def _stored(result: Tensor, target: Tensor) -> Tensor:
    if result.dtype is not target.dtype and not torch.can_cast(result.dtype, target.dtype):
        raise TypeError(
            f"the result is {type_name(result.dtype)}, and cannot be cast to {type_name(target.dtype)}"
        )
    return target.copy_(result)


def _has_no_values(args: Arguments, kwargs: dict[str, Any]) -> bool:
    """Tensors on the meta device have no bits to keep."""
    values: Iterable[Any] = unlisted([*args, *kwargs.values()])
    devices = [each.device if isinstance(each, Tensor) else each for each in values]
    return torch.device("meta") in [each for each in devices if isinstance(each, torch.device)]


def is_refusing() -> bool:
    """Whether this thread is in a state in which no rule runs."""
    is_differentiating = backward_pass() >= 0 or forward_ad._current_level >= 0
    return is_differentiating or is_autocasting() or is_tracing() or _is_flushing()


def _is_flushing() -> bool:
    return not SUBNORMAL + SUBNORMAL > 0


def _reason_against_state() -> str:
    if backward_pass() >= 0:
        return refusals.BACKWARD
    if is_autocasting():
        return "autocast picks other types on each device. Turn it off, and cast the model, as with .half()"
    if is_tracing():
        return "a trace would record our results as constants. Trace or export outside the mode"
    if _is_flushing():
        return "this thread flushes subnormals to zero, unlike a GPU. Call torch.set_flush_denormal(False)"
    return (
        "it runs under forward-mode differentiation, and the mode is for inference. Differentiate outside it"
    )


def _reason_against_tensor(tensor: Tensor) -> str:
    if tensor.dtype not in REAL:
        return (
            f"a tensor holds {type_name(tensor.dtype)}. Use floats of 16 bits or more, integers or booleans"
        )
    if tensor.layout is not torch.strided:
        return f"a tensor has the layout {tensor.layout}. Make it dense before entering the mode"
    return f"a tensor is on {tensor.device}. Move it to the CPU or a CUDA device before entering the mode"
