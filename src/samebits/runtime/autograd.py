"""Puts a `Gradient` to work in PyTorch's autograd, for eager calls and for `torch.ops` alike."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from samebits.core.arrays import type_name, unlisted
from samebits.core.gradient import Form, Gradient
from samebits.runtime.cpu.subnormals import keeps_subnormals


def differentiable(gradient: Gradient, ops: Any, compute: Callable[[], Any], /, **arguments: Any) -> Any:
    """The result of `compute`, tied to the `arguments` of an eager call. The rule gets `ops`.

    The rule hands the options on unread. So they may be validated ones, for `ops` that check nothing again.
    """
    return _Eager.apply(
        (gradient, ops, compute, arguments), *unlisted([arguments[name] for name in gradient.by])
    )


def remember(
    context: Any, gradient: Gradient, arguments: dict[str, Any], keep: Callable[[Any], Any] | None = None
) -> None:
    """Save what the rule needs, through `keep` if given. This uses `arguments` up."""
    tensors: dict[str, Any] = {}
    for name, value in arguments.items():
        if gradient.linear and name in gradient.by:
            arguments[name] = list(map(_form_of, value)) if type(value) is list else _form_of(value)
        elif isinstance(value, (Tensor, np.ndarray)):
            value = keep(value) if keep else value
            (tensors if isinstance(value, Tensor) else arguments)[name] = value
    for name in tensors:
        del arguments[name]
    context.saved = gradient.rule, arguments, list(tensors)
    context.save_for_backward(*tensors.values())


def apply_rule(context: Any, ops: Any, wanted: Any, grad: Any) -> Any:
    """The gradients by the arguments that `remember` saved."""
    rule, arguments, names = context.saved
    return rule(ops, wanted, grad, **arguments, **dict(zip(names, context.saved_tensors, strict=True)))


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
    return torch.from_numpy(value.numpy(force=True).copy())


class _Eager(torch.autograd.Function):
    """Takes the call, and then each array that `Gradient.by` names, with lists laid flat."""

    @staticmethod
    def forward(context: Any, call: tuple[Gradient, Any, Callable[[], Any], dict[str, Any]], *_: Any) -> Any:
        gradient, context.ops, compute, arguments = call
        result = compute()  # first, so that a GPU has work meanwhile
        remember(context, gradient, arguments, _snapshot)
        context.returns_list = returns_list = type(result) is list
        return tuple(result) if returns_list else result

    @staticmethod
    @keeps_subnormals  # autograd has threads of its own
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        found = unlisted(
            apply_rule(context, context.ops, wanted, grads if context.returns_list else grads[0])
        )
        if not all(wanted):  # autograd refuses a gradient by what is no tensor
            found = [each if want else None for each, want in zip(found, wanted, strict=True)]
        return None, *found
