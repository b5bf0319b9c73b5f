"""The gradients of `torch.ops.samebits`. Eager calls reach the same kernels through `autograd`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from samebits.ops.operands import type_name
from samebits.torch.autograd import is_channels_last
from samebits.torch.library import LIBRARY

_ops = torch.ops.samebits


def _register(name: str, backward: Callable[..., Any], setup: Callable[..., None]) -> None:
    """`backward` returns the gradients by the first arguments. The others get none."""

    def padded(context: Any, *grads: Any) -> tuple[Any, ...]:
        gradients = backward(context, *grads)
        return *gradients, *[None] * (len(context.needs_input_grad) - len(gradients))

    torch.library.register_autograd(f"samebits::{name}", padded, setup_context=setup, lib=LIBRARY)


def _no_gradient(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.mark_non_differentiable(*(output if isinstance(output, tuple) else [output]))


def _keep_boxes(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.fmt = inputs[2]


def _box_iou(context: Any, grad: Tensor) -> list[Tensor | None]:
    first, second = context.saved_tensors
    sides = (grad, first, second), (grad.mT, second, first)
    return [
        _ops.box_iou_backward(*side, context.fmt) if wanted else None
        for side, wanted in zip(sides, context.needs_input_grad, strict=False)
    ]


def _keep_coding(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], inputs[1], inputs[-1])
    ctx.options = inputs[2:-1]
    if not inputs[0].requires_grad:
        ctx.mark_non_differentiable(output)


def _decode_boxes(context: Any, grad: Tensor) -> list[Tensor]:
    deltas, anchors, sizes = context.saved_tensors
    return [_ops.decode_boxes_backward(grad, deltas, anchors, *context.options, sizes)]


def _keep_regions(ctx: Any, inputs: Any, output: Any) -> None:
    """For a pooling and for its gradient, each of which is linear in its first argument."""
    sources, boxes, _, *ctx.options = inputs
    sources = sources if isinstance(sources, list) else [sources]
    ctx.save_for_backward(boxes)
    ctx.shapes, ctx.channels_last = [each.shape for each in sources], all(map(is_channels_last, sources))
    ctx.dtypes = " ".join(type_name(each.dtype) for each in sources)
    if not any(each.requires_grad for each in sources):
        ctx.mark_non_differentiable(*(output if isinstance(output, list) else [output]))


def _spread(context: Any, grad: Tensor, spread: Callable[..., list[Tensor]], layout: str) -> list[Tensor]:
    """A gradient laid out like its tensor is quicker to make, and need not be copied."""
    if not context.channels_last or layout == "NHWC":
        return spread(grad, context.shapes, layout)
    shapes = [(images, height, width, channels) for images, channels, height, width in context.shapes]
    return [each.permute(0, 3, 1, 2) for each in spread(grad.permute(0, 2, 3, 1), shapes, "NHWC")]


def _roi_align(context: Any, grad: Tensor) -> list[Tensor]:
    *sampling, own_layout, _ = context.options

    def spread(grad: Tensor, shapes: Any, layout: str) -> list[Tensor]:
        return [_ops.roi_align_backward(grad, *context.saved_tensors, shapes[0], *sampling, layout)]

    return _spread(context, grad, spread, own_layout)


def _pyramid(context: Any, grad: Tensor) -> list[list[Tensor]]:
    *sampling, own_layout, _ = context.options

    def spread(grad: Tensor, shapes: Any, layout: str) -> list[Tensor]:
        sizes = [size for shape in shapes for size in shape]
        return _ops.multiscale_roi_align_backward(
            grad, *context.saved_tensors, sizes, context.dtypes, *sampling, layout
        )

    return [_spread(context, grad, spread, own_layout)]


def _bins(context: Any) -> torch.Size:
    return context.shapes[0][1:3] if context.options[-1] == "NHWC" else context.shapes[0][2:]


def _roi_align_backward(context: Any, grad: Tensor) -> list[Tensor]:
    return [_ops.roi_align(grad, *context.saved_tensors, _bins(context), *context.options)]


def _pyramid_backward(context: Any, grads: list[Tensor]) -> list[Tensor]:
    return [
        _ops.multiscale_roi_align(grads, *context.saved_tensors, _bins(context), *context.options[1:], False)
    ]


def _only_once(context: Any, grad: Tensor) -> list[Tensor]:
    raise RuntimeError("samebits' box_iou and decode_boxes can be differentiated only once")


for _name in (
    "nms",
    "batched_nms",
    "detect",
    "multibox_prior",
    "multibox_detection",
    "proposal",
    "reduce",
    "join_regions",
):
    _register(_name, lambda *_: [], _no_gradient)
for _name in ("box_iou_backward", "decode_boxes_backward"):
    _register(_name, _only_once, lambda ctx, inputs, output: None)
_register("box_iou", _box_iou, _keep_boxes)
_register("decode_boxes", _decode_boxes, _keep_coding)
_register("roi_align", _roi_align, _keep_regions)
_register("roi_align_backward", _roi_align_backward, _keep_regions)
_register("multiscale_roi_align", _pyramid, _keep_regions)
_register("multiscale_roi_align_backward", _pyramid_backward, _keep_regions)
