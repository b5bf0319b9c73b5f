"""Joins the operators to PyTorch's autograd. Input is already validated.

Backward passes may run on autograd's own threads, so each shields itself from flush-to-zero.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd.function import once_differentiable

from samebits.ops import box_iou, decode_boxes, roi_align
from samebits.ops.heads import ImageSizes
from samebits.ops.operands import Operand, receive, tracks_gradient
from samebits.ops.pooling import Pooling, Shape
from samebits.subnormals import keeps_subnormals


def _save(context: Any, *operands: Operand) -> None:
    """Autograd notices a later write to a GPU tensor. It cannot watch a NumPy array, so that is copied."""
    context.operands = [item.holding(None if item.gpu else item.data.copy()) for item in operands]
    context.save_for_backward(*(item.data.detach() if item.gpu else None for item in operands))


def _saved(context: Any) -> list[Operand]:
    pairs = zip(context.operands, context.saved_tensors, strict=True)
    return [item if tensor is None else item.holding(tensor) for item, tensor in pairs]


class Pool(torch.autograd.Function):
    """RoIAlign is linear, so `Pool` and `Spread` are each other's gradient, to any order."""

    @staticmethod
    def forward(
        context: Any,
        pooling: Pooling,
        regions: Operand,
        shapes: Sequence[Shape],
        maps: tuple[Operand, ...],
        *features: Any,
    ) -> torch.Tensor:
        _save(context, regions)
        context.pooling, context.dtypes = pooling, [level.dtype for level in maps]
        # A gradient laid out like its tensor is one that autograd need not copy.
        context.shapes = [
            shape._replace(channels_last=True) if is_channels_last(level) else shape
            for shape, level in zip(shapes, features, strict=True)
        ]
        return roi_align.pool(maps, regions, pooling)

    @staticmethod
    @keeps_subnormals
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        regions, options = _saved(context)[0], (context.shapes, context.dtypes)
        if tracks_gradient((grad,)):
            gradients = Spread.apply(context.pooling, regions, *options, grad)
        else:
            gradients = roi_align.spread(receive("grad", grad), regions, *options, context.pooling)
        wanted = context.needs_input_grad[4:]
        return (
            None,
            None,
            None,
            None,
            *(each if want else None for each, want in zip(gradients, wanted, strict=True)),
        )


class Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        pooling: Pooling,
        regions: Operand,
        shapes: Sequence[Shape],
        dtypes: Sequence[str],
        grad: torch.Tensor,
    ) -> tuple[torch.Tensor, ...]:
        if grad.requires_grad:
            _save(context, regions)
            context.pooling, context.shapes = pooling, shapes
        return tuple(roi_align.spread(receive("grad", grad), regions, shapes, dtypes, pooling))

    @staticmethod
    @keeps_subnormals
    def backward(context: Any, *grads: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        maps = tuple(receive("grad", grad) for grad in grads)
        return (
            None,
            None,
            None,
            None,
            Pool.apply(context.pooling, *_saved(context), context.shapes, maps, *grads),
        )


class BoxIou(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, operands: tuple[Operand, Operand], fmt: str, shape: tuple[int, ...], *boxes: Any
    ) -> torch.Tensor:
        _save(context, *operands)
        context.fmt, context.shapes = fmt, [getattr(each, "shape", None) for each in boxes]
        return box_iou.overlaps(operands, fmt, shape)

    @staticmethod
    @once_differentiable
    @keeps_subnormals
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        first, second = _saved(context)
        sides = (first, second, grad), (second, first, grad.mT)
        gradients = [
            box_iou.gradient(own, partners, receive("grad", pairs), context.fmt).reshape(shape)
            if wanted
            else None
            for (own, partners, pairs), shape, wanted in zip(
                sides, context.shapes, context.needs_input_grad[3:], strict=True
            )
        ]
        return None, None, None, *gradients


class DecodeBoxes(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        operands: tuple[Operand, ...],
        sizes: ImageSizes,
        coding: decode_boxes.Coding,
        _deltas: Any,
    ) -> torch.Tensor:
        _save(context, *operands)
        context.coding = coding
        context.sizes = sizes if len(operands) == 2 else None  # an array of them is the third operand
        return decode_boxes.decoded(operands, sizes, coding)

    @staticmethod
    @once_differentiable
    @keeps_subnormals
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        operands = tuple(_saved(context))
        sizes = context.sizes if len(operands) == 2 else operands[2].data
        return None, None, None, decode_boxes.gradient(receive("grad", grad), operands, sizes, context.coding)


def is_channels_last(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and not value.is_contiguous()
        and value.is_contiguous(memory_format=torch.channels_last)
    )
