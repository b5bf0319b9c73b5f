"""`decode_boxes` and its gradient on a GPU."""

import torch
import triton
import triton.language as tl

from samebits.cuda.formulas import coding
from samebits.cuda.framing import clipped, clipping_of, read_limit
from samebits.cuda.inputs import read_number
from samebits.cuda.launch import Kernel, blocks
from samebits.cuda.outputs import write_number
from samebits.cuda.scalars import from_bits, to_bits
from samebits.ops.decode_boxes import Coding
from samebits.ops.heads import ImageSizes

DECODING_BLOCK = 256

_decode, _decode_gradient = coding.decode, coding.decode_gradient


def decode_boxes(
    deltas: torch.Tensor,
    anchors: torch.Tensor,
    sizes: ImageSizes,
    grad: torch.Tensor | None,
    plan: Coding,
    dtype: str,
) -> torch.Tensor:
    """Corners, or with `grad` the gradient by `deltas`."""
    shape, count = deltas.shape, deltas.numel() // 4
    result = deltas.new_empty(shape, dtype=getattr(torch, dtype))
    if count:
        upstream, (limits, clipping) = deltas if grad is None else grad, clipping_of(sizes, deltas)
        inner = (*shape[1:-1], 1, 1)[:2]
        steps = [_broadcast_steps(tensor, len(shape)) for tensor in (deltas, anchors, upstream)]
        _decode_boxes.launch(
            (blocks(2 * count, DECODING_BLOCK), 1),
            4,
            (result, deltas, anchors, upstream, limits),
            (count, inner, *steps, clipping, to_bits(*plan.factors, plan.cap)),
            (grad is not None, plan.by_variance, plan.wide, DECODING_BLOCK),
        )
    return result


def _broadcast_steps(tensor: torch.Tensor, dimensions: int) -> tuple[int, ...]:
    """Steps for three leading dimensions, of which the first stays the first, and for the four numbers."""
    *leading, last = [step * (size > 1) for size, step in zip(tensor.shape, tensor.stride(), strict=True)]
    return *(*[0] * (dimensions - 1 - len(leading)), *leading, 0, 0)[:3], last


@triton.jit
def _read_axis(
    tensor: tl.tensor, steps: tl.tuple, place: tl.tuple, mask: tl.tensor, WIDE: tl.constexpr
) -> tl.tuple:
    first = tensor + place[0] * steps[0] + place[1] * steps[1] + place[2] * steps[2] + place[3] * steps[3]
    number: tl.constexpr = tl.float64 if WIDE else tl.float32
    return read_number(first, mask).to(number), read_number(first + 2 * steps[3], mask).to(number)


@Kernel
def _decode_boxes(
    result: tl.tensor,
    all_deltas: tl.tensor,
    anchors: tl.tensor,
    grad: tl.tensor,
    sizes: tl.tensor,
    count: tl.tensor,
    inner: tl.tuple,
    delta_steps: tl.tuple,
    anchor_steps: tl.tuple,
    grad_steps: tl.tuple,
    clipping: tl.tuple,
    numbers: tl.tuple,
    BACKWARD: tl.constexpr,
    BY_VARIANCE: tl.constexpr,
    WIDE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A thread takes one axis of one box."""
    lanes = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rows, axis = lanes >> 1, lanes & 1
    mask = rows < count
    place = rows // inner[1] // inner[0], rows // inner[1] % inner[0], rows % inner[1], axis
    deltas = _read_axis(all_deltas, delta_steps, place, mask, WIDE)
    anchor = _read_axis(anchors, anchor_steps, place, mask, WIDE)
    factors = (
        from_bits(tl.where(axis == 0, numbers[0], numbers[1]), WIDE),
        from_bits(tl.where(axis == 0, numbers[2], numbers[3]), WIDE),
    )
    cap, limit = from_bits(numbers[4], WIDE), read_limit(sizes, clipping, place[0], axis, mask, WIDE)
    if BACKWARD:
        upstream = _read_axis(grad, grad_steps, place, mask, WIDE)
        pair = _decode_gradient(
            upstream, anchor, deltas, factors, BY_VARIANCE, cap, clipping.clips != 0, limit
        )
    else:
        pair = clipped(_decode(anchor, deltas, factors, BY_VARIANCE, cap), limit, clipping)
    for end in tl.static_range(2):
        write_number(result + 4 * rows + 2 * end + axis, pair[end], mask)
