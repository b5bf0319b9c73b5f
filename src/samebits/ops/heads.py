"""What the detection heads share: their limits, and their options in the form that back ends take."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from samebits.ops.operands import Operand, receive
from samebits.ops.options import KeyRange, KillTest, real_number

MAX_IMAGES = 2**16 - 1  # the second axis of a GPU's launch grid
MAX_SCORES_PER_IMAGE = 2**30  # so that a candidate's index is an int32
MAX_SIDE = 2**24  # float32 counts exactly up to here
MAX_ROWS = 2**30
MAX_ANCHORS_PER_CELL = 256  # their sizes reach a GPU as a kernel's arguments

ImageSizes = Any
"""None for no clipping, a tuple (height, width), or an array of such rows, of shape (2,) or (B, 2)."""


class Scoring(NamedTuple):
    """How an image's (A, C) scores become candidates, each known by its index, anchor * C + class."""

    passing: KeyRange  # after the activation
    floor: float  # before the activation, no lower score passes; exact in the scores' computing type
    wide: bool = False
    sigmoid: bool = False
    every_class: bool = False
    nan_wins: bool = True  # among an anchor's classes

    @property
    def choice(self) -> tuple[bool, bool, bool]:
        return self.sigmoid, self.every_class, self.nan_wins


class Selection(NamedTuple):
    """Of the best `top_k` candidates, NMS keeps up to `limit`."""

    top_k: int
    test: KillTest
    labelled: bool
    limit: int


def check_sizes(name: str, shape: tuple[int, ...], rows_per_image: int) -> None:
    """`shape` is that of the scores, images first."""
    if shape[0] > MAX_IMAGES or max(shape) > MAX_SIDE or math.prod(shape[1:]) > MAX_SCORES_PER_IMAGE:
        raise ValueError(
            f"{name} must have at most {MAX_IMAGES:,} images, {MAX_SCORES_PER_IMAGE:,} values for each and "
            f"{MAX_SIDE:,} along a dimension, got {tuple(shape)}"
        )
    if max(shape[0], 1) * rows_per_image > MAX_ROWS:
        raise ValueError(
            f"the result must have at most {MAX_ROWS:,} rows, got {shape[0]:,} images of {rows_per_image:,}"
        )


def check_shape(operand: Operand, due: tuple[int, ...], scores: Operand) -> None:
    if operand.data.shape != due:
        raise ValueError(
            f"{operand.name} must have shape {due} to go with {scores.name} of shape "
            f"{tuple(scores.data.shape)}, got {tuple(operand.data.shape)}"
        )


def finite_numbers(name: str, values: Any, count: int | None = None) -> tuple[float, ...]:
    """A sequence of `count` numbers, or of one or more. -0 becomes +0, so that equal options are the same."""
    if not isinstance(values, (tuple, list)) and getattr(values, "ndim", None) != 1:
        raise TypeError(f"{name} must be a sequence of numbers, got {type(values).__name__}")
    if len(values) == 0 or count not in (None, len(values)):
        raise ValueError(f"{name} must have {count or 'one or more'} numbers, got {len(values)}")
    numbers = tuple([real_number(f"each of {name}", value) + 0.0 for value in values])
    if math.inf in numbers or -math.inf in numbers:
        raise ValueError(f"{name} must be finite, got {numbers}")
    return numbers


@functools.lru_cache(maxsize=256)
def rounded(numbers: tuple[float, ...], wide: bool = False) -> tuple[float, ...]:
    """To float32, unless `wide`."""
    with np.errstate(over="ignore", under="ignore"):
        return tuple((np.array(numbers, "f8" if wide else "f4") + 0).tolist())


def next_number(value: float, towards: float, wide: bool) -> float:
    number = np.float64 if wide else np.float32
    with np.errstate(over="ignore", under="ignore"):
        return float(np.nextafter(number(value), number(towards)))


def receive_image_size(value: Any, images: int | None) -> tuple[ImageSizes, tuple[Operand, ...]]:
    """The sizes, and their operand if they are an array. `images` is None where there is no batch."""
    if value is None:
        return None, ()
    if not isinstance(value, (tuple, list)) or (value and np.ndim(value[0]) > 0):
        sizes = receive("image_size", value)
        if sizes.data.shape not in ((2,), (images, 2)):
            rows = "" if images is None else f", or one such row for each of {images} images"
            raise ValueError(f"image_size must be (height, width){rows}, got shape {tuple(sizes.data.shape)}")
        if sizes.gpu is not None or sizes.data.ndim == 2:
            return sizes.data, (sizes,)
        value = sizes.data
    pair = finite_numbers("image_size", value, 2)
    if min(pair) < 0:
        raise ValueError(f"image_size must be 0 or more, got {pair}")
    return pair, ()
