"""For test suites: an assertion that names its cause, and inputs on which implementations tend to differ.

The generators return an operator's positional arguments, as NumPy arrays. A seed gives the same bytes on
every machine.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike

from samebits.check.arrays import hold
from samebits.check.consistency import Implementation, check_consistency
from samebits.check.report import Report
from samebits.core.arrays import ArrayT, Like, is_tensor
from samebits.core.generator import Generator
from samebits.core.options import real_number, whole_number
from samebits.ops.nms import samples as nms_samples
from samebits.ops.roi_align import samples as roi_samples

__all__ = [
    "assert_consistent",
    "border_regions",
    "overflowing_boxes",
    "strided_view",
    "threshold_pairs",
    "tied_scores",
]

_MAX_COUNT = 2**20


def assert_consistent(
    implementations: Implementation | Mapping[str, Implementation],
    inputs: Sequence[Any],
    *,
    save_to: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Report:
    """Raise `AssertionError` with the report of `check_consistency`, unless that is `ok`.

    Args:
        save_to: a folder for the smallest failing inputs, and scripts that reproduce them.
        settings: those of `check_consistency`.

    >>> assert_consistent(nms, threshold_pairs(), op="nms", layouts=["given", "strided"])
    <Report: Consistent>
    """
    __tracebackhide__ = True  # pytest then points at the test
    report = check_consistency(implementations, inputs, **settings)
    if report.ok:
        return report
    lines = [str(report)]
    if save_to is not None:
        try:
            lines += [f"To reproduce: python {script}" for script in report.save(save_to)]
        except Exception as error:  # the report matters more
            raise AssertionError(f"{report}\nIt could not be saved: {error}") from error
    raise AssertionError("\n".join(lines))


def threshold_pairs(
    count: int = 500, iou_threshold: float = 0.5, *, dtype: DTypeLike = "float32", seed: int = 0
) -> tuple[np.ndarray, np.ndarray, float]:
    """For `nms`: boxes 2i and 2i + 1 have an IoU within a few units in the last place of the threshold.

    There are `count` such pairs. No other boxes overlap, and no scores tie.

    >>> boxes, scores, threshold = threshold_pairs(3, 0.7)
    >>> box_iou(boxes[0::2], boxes[1::2]).diagonal().round(5)
    array([0.7, 0.7, 0.7], dtype=float32)
    """
    draw = _generator(count, dtype, seed)
    if not 0 < real_number("iou_threshold", iou_threshold) < 1:
        raise ValueError(f"iou_threshold must be between 0 and 1, got {iou_threshold}")
    return nms_samples.threshold_pairs(draw, count, iou_threshold, dtype)


def tied_scores(
    count: int = 1500, *, dtype: DTypeLike = "float32", seed: int = 0
) -> tuple[np.ndarray, np.ndarray, float]:
    """For `nms`: `count` clustered boxes that share eight scores. Some sorts are stable only when short.

    >>> len(set(tied_scores()[1]))
    8
    """
    return nms_samples.tied_scores(_generator(count, dtype, seed), count, dtype)


def overflowing_boxes(count: int = 200, *, seed: int = 0) -> tuple[np.ndarray, np.ndarray, float]:
    """For `nms`: clustered float16 boxes, the larger of which have areas that float16 cannot hold.

    >>> boxes = overflowing_boxes()[0].astype("float32")
    >>> bool((boxes[:, 2:] - boxes[:, :2]).prod(1).max() > 65504)
    True
    """
    draw = _generator(count, "float32", seed, max_count=2**11)  # float16 has no more scores of this kind
    return nms_samples.overflowing_boxes(draw, count)


def border_regions(
    count: int = 40, *, dtype: DTypeLike = "float32", seed: int = 0
) -> tuple[np.ndarray, np.ndarray, tuple[int, int], float, int, bool]:
    """For `roi_align`: every other region has a sample within rounding of where samples stop counting.

    The others lie anywhere: some stick out of the map, and some are inverted or tiny.

    >>> roi_align(*border_regions()).shape
    (40, 4, 3, 5)
    """
    return roi_samples.border_regions(_generator(count, dtype, seed), count, dtype)


def strided_view(array: Like[ArrayT]) -> ArrayT:
    """The same values, with gaps between them along every axis. A tensor stays one, on its device.

    >>> view = strided_view([[1.0, 2.0], [3.0, 4.0]])
    >>> view.tolist(), view.flags.contiguous
    ([[1.0, 2.0], [3.0, 4.0]], False)
    """
    held = hold("array", array).laid_out("strided")
    if is_tensor(array):
        return held.as_tensor(cast("Any", array).device).requires_grad_(held.tracked)
    return cast("ArrayT", held.as_array())


def _generator(count: int, dtype: DTypeLike, seed: int, max_count: int = _MAX_COUNT) -> Generator:
    if whole_number("count", count) > max_count:
        raise ValueError(f"count must be at most {max_count:,}, got {count:,}")
    if np.dtype(dtype).name not in ("float32", "float64"):
        raise ValueError(f"dtype must be float32 or float64, got {np.dtype(dtype).name}")
    return Generator(whole_number("seed", seed) % 2**64)
