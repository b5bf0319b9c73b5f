"""Puts a `Gradient` to work in PyTorch's autograd, for eager calls and for `torch.ops` alike."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from samebits.core.arrays import type_name, unlisted
from samebits.core.gradient import Form, Gradient
from samebits.core.host_memory import borrowed
from samebits.runtime.cpu.subnormals import keeps_subnormals
from samebits.runtime.replay import replaying
from samebits.runtime.tangents import have_tangents
from samebits.runtime.unbatching import for_each, is_batched
from samebits.thread_limit import noting_arguments


def differentiable(gradient: Gradient, ops: Any, compute: Callable[[], Any], /, **arguments: Any) -> Any:
    """The result of `compute`, tied to the `arguments` of an eager call. The rule gets `ops`.

    The rule hands the options on unread. So they may be validated ones, for `ops` that check nothing again.
    """
    arrays = unlisted([arguments[name] for name in gradient.by])
    result = _Eager.apply((gradient, ops, compute, arguments), *arrays)
    return result[0] if _has_snapshots(gradient) else result


def _has_snapshots(gradient: Gradient) -> bool:
    return gradient.copies and not gradient.linear


def remember(
    context: Any, gradient: Gradient, arguments: dict[str, Any], keep: Callable[[Any], Any] | None = None
) -> dict[str, Any]:
    """Save what the rule needs, through `keep` if given. Returns the tensors, and uses `arguments` up."""
    tensors: dict[str, Any] = {}
    for name, value in arguments.items():
        if gradient.linear and name in gradient.by:
            arguments[name] = tuple(map(_form_of, value)) if type(value) is list else _form_of(value)
        elif isinstance(value, (Tensor, np.ndarray)):
            value = keep(value) if keep else value
            (tensors if isinstance(value, Tensor) else arguments)[name] = value
    for name in tensors:
        del arguments[name]
    context.saved = gradient.rule, arguments, list(tensors)
    context.save_for_backward(*tensors.values())
    return tensors


def apply_rule(context: Any, ops: Any, wanted: Any, grad: Any) -> Any:
    """The gradients by the arguments that `remember` saved."""
    rule, arguments, names = context.saved
    return rule(ops, wanted, grad, **arguments, **dict(zip(names, context.saved_tensors, strict=True)))


@functools.lru_cache(maxsize=1024)
def _replayed_rule(
    rule: Callable[..., Any], ops: Any, /, *names: str, **arguments: Any
) -> Callable[..., Any]:
    """It takes the gradient and the tensors in `names`. Python is slow on autograd's cold thread."""

    def gradients(grad: Tensor, *tensors: Tensor) -> Any:
        found = unlisted(rule(ops, None, grad, **arguments, **dict(zip(names, tensors, strict=True))))
        return tuple(found) if found[1:] else found[0]

    return replaying(gradients, torch._C._cuda_getDevice)


def _form_of(array: Any) -> Form:
    channels_last = (
        isinstance(array, Tensor)
        and not array.is_contiguous()
        and array.is_contiguous(memory_format=torch.channels_last)
    )
    return Form(array.shape, type_name(array.dtype), channels_last)


def _snapshot(value: Any) -> Any:
    """Autograd notices a later write to a GPU tensor. It cannot watch NumPy, so CPU arrays are copied."""
    if not isinstance(value, Tensor):
        return value.copy()
    if value.is_cuda:
        return value.detach()
    if value.dtype is torch.bfloat16:  # NumPy has none
        return value.detach().clone()
    # After a large `clone`, PyTorch's threads spin for milliseconds on the cores that ours need.
    return torch.from_numpy(borrowed(value.resolve_neg()).copy())


class _Eager(torch.autograd.Function):
    """Takes the call, and then each array that `Gradient.by` names, with lists laid flat.

    After its results it returns any snapshots of those arrays. That ties each snapshot to its array, so that
    a second derivative reaches the rule's own gradient, which may refuse, and is not taken for 0.
    """

    @staticmethod
    def forward(
        context: Any, call: tuple[Gradient, Any, Callable[[], Any], dict[str, Any]], *arrays: Any
    ) -> Any:
        gradient, context.ops, compute, arguments = call
        result = compute()  # first, so that a GPU has work meanwhile
        saved = remember(context, gradient, arguments, _snapshot if gradient.copies else None)
        context.replay = None
        if gradient.replays and all(context.needs_input_grad[1:]) and arrays[0].get_device() >= 0:
            context.replay = _replayed_rule(gradient.rule, context.ops, *saved, **arguments)
        context.has_snapshots, context.returns_list = _has_snapshots(gradient), type(result) is list
        if not context.has_snapshots:
            return tuple(result) if context.returns_list else result
        context.set_materialize_grads(False)
        wanted = context.needs_input_grad[1:]
        return result, *[
            saved[name] if want else None for name, want in zip(gradient.by, wanted, strict=True)
        ]

    @staticmethod
    @keeps_subnormals  # autograd has threads of its own
    @noting_arguments
    def backward(context: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        if context.replay is not None and forward_ad._current_level < 0:
            found = context.replay((*grads, *context.saved_tensors), {})
            if found is not None:
                return (None, *found) if type(found) is tuple else (None, found)
        if not context.has_snapshots:
            return None, *_gradients(context, grads)
        grad, *by_snapshots = grads
        if grad is None:
            return None, *by_snapshots
        pairs = zip(_gradients(context, [grad]), by_snapshots, strict=True)
        return None, *[own if other is None else own + other for own, other in pairs]


def _gradients(context: Any, grads: Sequence[Tensor]) -> list[Any]:
    """Each rule is linear in `grads`, which is all that a batch of them or a tangent needs."""
    wanted = context.needs_input_grad[1:]
    if any(map(is_batched, grads)):
        return [_for_each(context, grads, place) if want else None for place, want in enumerate(wanted)]
    if have_tangents(grads):
        duals = [forward_ad.unpack_dual(each) for each in grads]
        values = _gradients(context, [each.primal for each in duals])
        changes = _gradients(
            context, [0 * each.primal if each.tangent is None else each.tangent for each in duals]
        )
        return [
            None if value is None else forward_ad.make_dual(value, change)
            for value, change in zip(values, changes, strict=True)
        ]
    found = unlisted(apply_rule(context, context.ops, wanted, grads if context.returns_list else grads[0]))
    if not all(wanted):  # autograd refuses a gradient by what is no tensor
        found = [each if want else None for each, want in zip(found, wanted, strict=True)]
    return found


def _for_each(context: Any, grads: Sequence[Tensor], place: int) -> Tensor:
    """One gradient. The first batch among `grads` is taken apart here, and any others further in."""
    first = list(map(is_batched, grads)).index(True)
    return for_each(
        lambda one: _gradients(context, [*grads[:first], one, *grads[first + 1 :]])[place], grads[first]
    )
