"""`decode_boxes` and its gradient on the CPU, a register of boxes at a time."""

from typing import Any

import numpy as np

from samebits.core.host_memory import new_result
from samebits.formulas import coding
from samebits.ops.decode_boxes import formulas
from samebits.ops.decode_boxes.params import DecodeParams
from samebits.ops.heads.cpu.image_sizes import size_rows
from samebits.ops.heads.params import ImageSizes
from samebits.runtime.cpu import memory, simd, threads
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, kernel, widened
from samebits.runtime.cpu.simd import EXP_WIDTH

BOXES_PER_THREAD = 30_000

_decode, _decode_gradient, _clip_both = map(
    compiled, (coding.decode, formulas.decode_gradient, coding.clip_both)
)


def decode_boxes(
    deltas: np.ndarray,
    anchors: np.ndarray,
    sizes: ImageSizes,
    grad: np.ndarray | None,
    params: DecodeParams,
    _dtype: str,
) -> np.ndarray:
    """Corners, or with `grad` the gradient by `deltas`; in the type of the arithmetic."""
    number = np.float64 if params.float64 else np.float32
    result = new_result(deltas.shape, number, deltas)
    if not result.size:
        return result
    limits = size_rows(sizes, len(deltas) if np.ndim(sizes) == 2 else 1, number)
    limits = limits.reshape(-1, *(1,) * (deltas.ndim - 2), 2)
    arrays = [widened(array, number) for array in (deltas, anchors, limits, deltas if grad is None else grad)]
    # Lanes run along the longest of the three leading dimensions, so that they are full.
    shape = (1,) * (4 - deltas.ndim) + deltas.shape[:-1]
    axes = sorted(range(3), key=shape.__getitem__)
    views = tuple([_broadcast_view(array, axes) for array in (*arrays, result)])
    shape, numbers = tuple([shape[axis] for axis in axes]), np.array([*params.factors, params.cap], number)
    flags = params.by_variance, sizes is not None, grad is not None
    threads.parallel_for(
        lambda start, stop: _fill(views, shape, numbers, *flags, start, stop),
        result.size // 4,
        BOXES_PER_THREAD,
    )
    return result


def _broadcast_view(array: np.ndarray, axes: list[int]) -> memory.View:
    strides = [0] * (4 - array.ndim) + [
        stride if size > 1 else 0 for size, stride in zip(array.shape, array.strides, strict=True)
    ]
    return array.ctypes.data, strides[axes[0]], strides[axes[1]], strides[axes[2]], strides[3]


@inlined
def _address(view: memory.View, place: Any, column: int) -> int:
    return view[0] + place[0] * view[1] + place[1] * view[2] + place[2] * view[3] + column * view[4]


@inlined
def _read(lanes: Any, view: memory.View, place: Any, column: int) -> Any:
    return memory.read_spaced(lanes, _address(view, place, column), place[3] * view[3])


@inlined
def _read_axis(lanes: Any, view: memory.View, place: Any, axis: int) -> Any:
    return _read(lanes, view, place, axis), _read(lanes, view, place, axis + 2)


@kernel
def _fill(
    views: tuple[memory.View, ...],
    shape: tuple[int, ...],
    numbers: np.ndarray,
    by_variance: bool,
    clips: bool,
    backward: bool,
    start: int,
    stop: int,
) -> None:
    """Take the boxes from `start` to `stop`, counted through `shape`."""
    all_deltas, anchors, limits, grad, result = views
    lanes, cap = memory.zeros(numbers[0], EXP_WIDTH), numbers[4]
    for row in range(start // shape[2], (stop - 1) // shape[2] + 1):
        first, end = max(start - row * shape[2], 0), min(stop - row * shape[2], shape[2])
        outer, middle = divmod(row, shape[1])
        width, spacing = memory.lanes_for(end - first, EXP_WIDTH)
        for column in range(first, end, width):
            place = outer, middle, min(column, end - width), spacing
            for axis in range(2):
                anchor = _read_axis(lanes, anchors, place, axis)
                deltas = _read_axis(lanes, all_deltas, place, axis)
                factors, limit = (numbers[axis], numbers[axis + 2]), _read(lanes, limits, place, 1 - axis)
                if backward:
                    upstream = _read_axis(lanes, grad, place, axis)
                    pair = _decode_gradient(upstream, anchor, deltas, factors, by_variance, cap, clips, limit)
                else:
                    pair = _decode(anchor, deltas, factors, by_variance, cap)
                    if clips:
                        pair = _clip_both(pair, limit)
                memory.write_spaced(_address(result, place, axis), spacing * result[3], simd.one_nan(pair[0]))
                memory.write_spaced(
                    _address(result, place, axis + 2), spacing * result[3], simd.one_nan(pair[1])
                )
