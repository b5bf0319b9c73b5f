"""The options of `detect`, checked and in the exact form that both back ends take."""

import math
from typing import Any, NamedTuple

from samebits.core.options import (
    box_format,
    flag,
    next_number,
    real_number,
    remembered,
    rounded,
    whole_number,
)
from samebits.formulas.exp import far_below
from samebits.ops.heads.params import ScoreParams, SelectionParams, check_sizes
from samebits.ops.nms.params import overlap_threshold, passing_keys


class DetectParams(NamedTuple):
    scoring: ScoreParams
    float64: bool
    fmt: int
    min_size: float  # NaN for none
    selection: SelectionParams
    slots: int  # D


@remembered
def detect_params(
    shape: tuple[int, int, int],
    float64: bool,
    score_dtype: str,
    score_threshold: Any,
    sigmoid: Any,
    multi_label: Any,
    fmt: Any,
    min_size: Any,
    pre_nms_top_k: Any,
    iou_threshold: Any,
    metric: Any,
    class_agnostic: Any,
    max_detections: Any,
) -> DetectParams:
    slots = whole_number("max_detections", max_detections)
    check_sizes("scores", shape, slots)
    scoring = _scoring(
        score_threshold, score_dtype, flag("sigmoid", sigmoid), flag("multi_label", multi_label)
    )
    top_k = shape[1] * (shape[2] if scoring.every_class else min(shape[2], 1))
    if pre_nms_top_k is not None:
        top_k = min(top_k, whole_number("pre_nms_top_k", pre_nms_top_k))
    test = overlap_threshold("iou_threshold", iou_threshold, metric, float64)
    labelled = not flag("class_agnostic", class_agnostic) and shape[2] > 1
    least = math.nan if min_size is None else rounded((real_number("min_size", min_size),), float64)[0]
    selection = SelectionParams(top_k, test, labelled, min(slots, top_k))
    return DetectParams(scoring, float64, box_format(fmt), least, selection, slots)


def _scoring(threshold: Any, dtype: str, sigmoid: bool, every_class: bool) -> ScoreParams:
    passing, float64, floor = passing_keys("score_threshold", threshold, dtype), dtype == "float64", -math.inf
    if threshold is not None:
        (bar,) = rounded((real_number("score_threshold", threshold),), float64)
        if not sigmoid:
            floor = next_number(bar, math.inf, float64)
        elif bar > 0:
            (floor,) = rounded((far_below(math.log(bar / (1 - bar)) if bar < 1 else math.inf),), float64)
    return ScoreParams(passing, floor, float64, sigmoid, every_class)
