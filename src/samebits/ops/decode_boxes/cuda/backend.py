"""`decode_boxes` and its gradient on a GPU."""

import torch
import triton
import triton.language as tl

from samebits.formulas import coding
from samebits.ops.decode_boxes import formulas
from samebits.ops.decode_boxes.params import DecodeParams
from samebits.ops.heads.cuda.box_loading import clipped, clipping_of, read_limit
from samebits.ops.heads.params import ImageSizes
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_number
from samebits.runtime.cuda.launch import Kernel, blocks
from samebits.runtime.cuda.outputs import write_number
from samebits.runtime.cuda.scalars import from_bits, to_bits

DECODING_BLOCK = 256

_decode, _decode_gradient = map(compiled, (coding.decode, formulas.decode_gradient))


def decode_boxes(
    deltas: torch.Tensor,
    anchors: torch.Tensor,
    sizes: ImageSizes,
    grad: torch.Tensor | None,
    params: DecodeParams,
    dtype: str,
) -> torch.Tensor:
    """Corners, or with `grad` the gradient by `deltas`."""
    shape, count = deltas.shape, deltas.numel() // 4
    result = deltas.new_empty(shape, dtype=getattr(torch, dtype))
    if count:
        upstream, (limits, clipping) = deltas if grad is None else grad, clipping_of(sizes, deltas)
        inner = (*shape[1:-1], 1, 1)[:2]
        strides = [_broadcast_strides(tensor, len(shape)) for tensor in (deltas, anchors, upstream)]
        _decode_boxes.launch(
            (blocks(2 * count, DECODING_BLOCK), 1),
            4,
            (result, deltas, anchors, upstream, limits),
            (count, inner, *strides, clipping, to_bits(*params.factors, params.cap)),
            (grad is not None, params.by_variance, params.float64, DECODING_BLOCK),
        )
    return result


def _broadcast_strides(tensor: torch.Tensor, dimensions: int) -> tuple[int, ...]:
    """Steps for three leading dimensions, of which the first stays the first, and for the four numbers."""
    *leading, last = [
        stride if size > 1 else 0 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    return *(*[0] * (dimensions - 1 - len(leading)), *leading, 0, 0)[:3], last


@triton.jit
def _read_axis(
    tensor: tl.tensor, strides: tl.tuple, place: tl.tuple, mask: tl.tensor, FLOAT64: tl.constexpr
) -> tl.tuple:
    first = (
        tensor + place[0] * strides[0] + place[1] * strides[1] + place[2] * strides[2] + place[3] * strides[3]
    )
    number: tl.constexpr = tl.float64 if FLOAT64 else tl.float32
    return read_number(first, mask).to(number), read_number(first + 2 * strides[3], mask).to(number)


@Kernel
def _decode_boxes(
    result: tl.tensor,
    all_deltas: tl.tensor,
    anchors: tl.tensor,
    grad: tl.tensor,
    sizes: tl.tensor,
    count: tl.tensor,
    inner: tl.tuple,
    delta_strides: tl.tuple,
    anchor_strides: tl.tuple,
    grad_strides: tl.tuple,
    clipping: tl.tuple,
    numbers: tl.tuple,
    BACKWARD: tl.constexpr,
    BY_VARIANCE: tl.constexpr,
    FLOAT64: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A thread takes one axis of one box."""
    lanes = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows, axis = lanes >> 1, lanes & 1
    mask = rows < count
    place = rows // inner[1] // inner[0], rows // inner[1] % inner[0], rows % inner[1], axis
    deltas = _read_axis(all_deltas, delta_strides, place, mask, FLOAT64)
    anchor = _read_axis(anchors, anchor_strides, place, mask, FLOAT64)
    factors = (
        from_bits(tl.where(axis == 0, numbers[0], numbers[1]), FLOAT64),
        from_bits(tl.where(axis == 0, numbers[2], numbers[3]), FLOAT64),
    )
    cap, limit = from_bits(numbers[4], FLOAT64), read_limit(sizes, clipping, place[0], axis, mask, FLOAT64)
    if BACKWARD:
        upstream = _read_axis(grad, grad_strides, place, mask, FLOAT64)
        pair = _decode_gradient(
            upstream, anchor, deltas, factors, BY_VARIANCE, cap, clipping.clips != 0, limit
        )
    else:
        pair = clipped(_decode(anchor, deltas, factors, BY_VARIANCE, cap), limit, clipping)
    for end in tl.static_range(2):
        write_number(result + 4 * rows + 2 * end + axis, pair[end], mask)
