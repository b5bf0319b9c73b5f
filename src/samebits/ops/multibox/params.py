"""The options of MXNet's SSD head, checked and in the exact form that both back ends take."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from samebits.core.options import (
    flag,
    integer,
    next_number,
    real_number,
    remembered,
    rounded,
)
from samebits.ops.heads.params import (
    MAX_ANCHORS_PER_CELL,
    MAX_ROWS,
    ScoreParams,
    SelectionParams,
    check_sizes,
)
from samebits.ops.nms.formulas import IOU
from samebits.ops.nms.params import OverlapThreshold, passing_keys


class PriorParams(NamedTuple):
    """The anchors of a map. Pairs are (x, y), and the numbers are float32."""

    height: int
    width: int
    offsets: tuple[float, ...]
    steps: tuple[float, ...]
    reaches: tuple[tuple[float, float], ...]  # half the sides, for each anchor of a cell
    clip: bool


class MultiboxParams(NamedTuple):
    scoring: ScoreParams
    float64: bool
    clip: bool
    runs_nms: bool
    selection: SelectionParams


@functools.lru_cache(maxsize=256)
@np.errstate(all="ignore")
def prior_params(
    height: int,
    width: int,
    sizes: tuple[float, ...],
    ratios: tuple[float, ...],
    steps: tuple[float, ...],
    offsets: tuple[float, ...],
    clip: bool,
) -> PriorParams:
    per_cell = len(sizes) + len(ratios) - 1
    if per_cell > MAX_ANCHORS_PER_CELL or height * width * per_cell > MAX_ROWS:
        raise ValueError(
            f"sizes and ratios must make at most {MAX_ANCHORS_PER_CELL} anchors in a cell and {MAX_ROWS:,} "
            f"in all, got {per_cell} in each of {height:,} x {width:,} cells"
        )
    if min(ratios) <= 0:
        raise ValueError(f"ratios must be positive, got {ratios}")
    if min(offsets) < 0 or max(offsets) > 1:
        raise ValueError(f"offsets must be from 0 to 1, got {offsets}")
    if min(steps) < 0 < max(steps):
        raise ValueError(f"steps must not have opposite signs, got {steps}")
    map_size = np.array([height, width], "f4")
    steps = rounded(steps) if min(rounded(steps)) > 0 else tuple((1 / map_size).tolist())
    sides = np.array(sizes + sizes[:1] * (len(ratios) - 1), "f4")
    roots = np.sqrt(np.array(ratios[:1] * len(sizes) + ratios[1:], "f4"))
    across, down = sides * map_size[0] / map_size[1] * roots / 2, sides / roots / 2
    reaches = tuple(zip(across.tolist(), down.tolist(), strict=True))
    return PriorParams(height, width, rounded(offsets)[::-1], steps[::-1], reaches, clip)


@remembered
def multibox_params(
    shape: tuple[int, int, int],
    score_dtype: str,
    float64: bool,
    clip: Any,
    threshold: Any,
    nms_threshold: Any,
    force_suppress: Any,
    nms_topk: Any,
) -> MultiboxParams:
    check_sizes("cls_prob", shape, shape[2])
    min_score, min_iou = rounded(
        (real_number("threshold", threshold), real_number("nms_threshold", nms_threshold))
    )
    # To reach a number is to exceed the one before it. MXNet's search for the best class starts from -1.
    float64_scores = score_dtype == "float64"
    bar = max(next_number(min_score, -math.inf, float64_scores), -1.0)
    floor = next_number(bar, math.inf, float64_scores)
    scoring = ScoreParams(passing_keys("threshold", bar, score_dtype), floor, float64_scores, nan_wins=False)

    runs_nms, top_k = 0 < min_iou <= 1, integer("nms_topk", nms_topk)
    top_k = min(top_k, shape[2]) if runs_nms and top_k > 0 else shape[2]
    test = OverlapThreshold(IOU, next_number(min_iou, 0, float64) if runs_nms else 1.0)
    selection = SelectionParams(
        top_k, test, not flag("force_suppress", force_suppress) and shape[1] > 2, top_k
    )
    return MultiboxParams(scoring, float64, flag("clip", clip), runs_nms, selection)
