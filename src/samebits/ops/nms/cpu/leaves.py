"""Ranked boxes in *leaves*: a register for each of a box's numbers, side by side. A box is a *column*."""

from typing import Any, TypeAlias

import numpy as np

from samebits.formulas import iou
from samebits.ops.box_iou.cpu.box_table import new_rows
from samebits.ops.box_iou.cpu.rotated_table import ROWS, made
from samebits.ops.nms import formulas
from samebits.ops.nms.formulas import PIXEL_IOU
from samebits.runtime.cpu import lane_tuples, memory, shuffles, simd
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined
from samebits.runtime.cpu.radix import ROW_MASK
from samebits.runtime.cpu.simd import WIDTH

Rotation: TypeAlias = tuple[float, bool | None] | None
"""A format of `rotated_table`, or None for upright corners."""

_LANES = tuple(range(WIDTH))
_from_xyxy, _from_pixels = map(compiled, (iou.from_xyxy, formulas.from_pixels))


@inlined
def new_leaves(boxes: np.ndarray, size: int, rotation: Rotation) -> np.ndarray:
    count, numbers = (size + WIDTH - 1) // WIDTH, (5 if rotation is None else ROWS) * WIDTH
    room = new_rows(1, count * numbers, boxes[0, 0] if rotation is None else 0.0)
    return room[0, : count * numbers].reshape(count, numbers)


@inlined
def _start_of(boxes: np.ndarray, word: int, numbers: int) -> Any:
    return np.intp(boxes.ctypes.data) + (word & ROW_MASK) * (numbers * boxes.itemsize)


@inlined
def _four_of(boxes: np.ndarray, words: Any, numbers: int, first: int) -> Any:
    places: Any = ()
    for word in words:
        places += (_start_of(boxes, word, numbers) + first * boxes.itemsize,)
    return shuffles.columns_at(memory.zeros(boxes[0, 0], WIDTH), places)


@inlined
def _widened(numbers: Any) -> Any:
    wide: Any = ()
    for lanes in numbers:
        wide += (simd.widen(lanes),)
    return wide


@inlined
def numbers_of(boxes: np.ndarray, words: np.ndarray, first: int, rotation: Rotation) -> Any:
    """As given, for a register of `words` from `first` on. The last word stands for any past the end."""
    own: Any = ()
    if first + WIDTH <= len(words):
        for lane in _LANES:
            own += (words[np.uint64(first + lane)],)
    else:
        for lane in _LANES:
            own += (words[np.uint64(min(first + lane, len(words) - 1))],)
    if rotation is None:
        return _four_of(boxes, own, 4, 0)
    if rotation[1] is None:
        return _widened(_four_of(boxes, own, 5, 0) + _four_of(boxes, own, 5, 1)[3:])
    return _widened(_four_of(boxes, own, 8, 0) + _four_of(boxes, own, 8, 4))


@inlined
def made_from(boxes: np.ndarray, words: np.ndarray, first: int, rotation: Rotation, metric: int) -> Any:
    numbers = numbers_of(boxes, words, first, rotation)
    if rotation is None:
        return _from_pixels(*numbers) if metric == PIXEL_IOU else _from_xyxy(*numbers)
    return made(numbers, *rotation)


@inlined
def place_of(leaves: np.ndarray) -> Any:
    """As `lane_tuples` takes a table."""
    return np.intp(leaves.ctypes.data), WIDTH * leaves.itemsize


@inlined
def slot_of(leaves: np.ndarray, column: Any) -> Any:
    """How many numbers lie before the box's first."""
    return (column >> 3) * leaves.shape[1] + (column & (WIDTH - 1))


@inlined
def hulls_in(leaves: np.ndarray, leaf: Any) -> Any:
    """The first five numbers, which are all of an upright box."""
    lanes = memory.zeros(leaves[0, 0], WIDTH)
    return lane_tuples.read((lanes, lanes, lanes, lanes, lanes), place_of(leaves), leaf * leaves.shape[1])


@inlined
def hull_at(leaves: np.ndarray, column: Any) -> Any:
    like, apart = leaves[0, 0], WIDTH * leaves.itemsize
    first = np.intp(leaves.ctypes.data) + slot_of(leaves, column) * leaves.itemsize
    x1, y1 = memory.read(like, first), memory.read(like, first + apart)
    x2, y2 = memory.read(like, first + 2 * apart), memory.read(like, first + 3 * apart)
    return x1, y1, x2, y2, memory.read(like, first + 4 * apart)
