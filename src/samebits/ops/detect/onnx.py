"""`detect` in ONNX. The candidates of the whole batch are one list, so the graph needs no loop."""

import math
from typing import Any, NamedTuple

from samebits.formulas import exp
from samebits.ops.detect import formulas
from samebits.ops.detect.params import SOFTMAX_LANES, DetectParams, detect_params, listed_classes, scaling_of
from samebits.ops.heads.onnx import clipped, sizes_of
from samebits.ops.heads.params import MAX_SIDE
from samebits.ops.nms.onnx import corners_of, passes, suppression_threshold, survivors
from samebits.runtime.onnx.formulas import compiled, one_nan, where
from samebits.runtime.onnx.graph import END, Value, arithmetic_type, concatenate, from_columns
from samebits.runtime.onnx.operands import check_shape, check_upright, count_of
from samebits.runtime.onnx.rows import (
    greatest,
    ranked_rows,
    rows_where,
    runs_of,
    sorted_rows,
    up_to,
    with_rows,
)


class Candidates(NamedTuple):
    """Vectors with a row for each. Labels do not yet count a background that comes first."""

    images: Value
    anchors: Value
    labels: Value
    scores: Value

    def only(self, rows: Value) -> "Candidates":
        return Candidates(*(each[rows] for each in self))


def detect(
    boxes: Value,
    scores: Value,
    score_threshold: float | None,
    iou_threshold: float | None,
    max_detections: Any,
    fmt: str,
    sigmoid: bool,
    multi_label: bool,
    image_size: Any,
    min_size: float | None,
    pre_nms_top_k: Any,
    class_agnostic: bool,
    metric: str,
    softmax: bool,
    background: int | None,
    classes: Any,
    original_size: Any,
    letterbox: Any,
) -> tuple[Value, ...]:
    check_upright(fmt)
    check_shape("boxes", boxes, "B, A, 4", "B, A, C, 4")
    check_shape("scores", scores, "B, A, C")
    scaling_of(original_size, None if letterbox is None else (1, 1))
    graph, number, images = boxes.graph, arithmetic_type(boxes), scores.size()
    shape = 1, 1, MAX_SIDE if scores.shape[2] is None else scores.shape[2]  # only to check the options
    params = detect_params(
        *(shape, number == "float64", scores.dtype, score_threshold, sigmoid, multi_label, fmt, min_size),
        *(None, iou_threshold, metric, class_agnostic, 1, softmax, background),
        None if classes is None else listed_classes(classes),
    )
    slots, sizes = count_of("max_detections", max_detections), None
    if image_size is not None:
        sizes = _for_each_image("image_size", image_size, images)

    def corners(found: Candidates) -> tuple[Value, ...]:
        places = [found.images, found.anchors, found.labels + params.first_class][: len(boxes.shape) - 1]
        own = corners_of(boxes.to(number).then("GatherND", from_columns(places)), fmt)
        return own if sizes is None else clipped(own, sizes[found.images])

    found = _candidates(scores.to(arithmetic_type(scores)), params, background is not None, score_threshold)
    if min_size is not None:
        x1, y1, x2, y2 = corners(found)
        found = found.only(rows_where((x2 - x1 >= params.min_size) & (y2 - y1 >= params.min_size)))
    ranked = ranked_rows(found.scores)
    found = found.only(ranked[sorted_rows(found.images[ranked])])
    if pre_nms_top_k is not None:
        found = _first_of_each_image(found, images, count_of("pre_nms_top_k", pre_nms_top_k))
    if iou_threshold is not None:
        threshold = suppression_threshold(boxes, iou_threshold, metric)
        groups = found.images if class_agnostic else found.images * scores.size(2) + found.labels
        found = found.only(survivors(corners(found), groups, threshold, slots))
    found = _first_of_each_image(found, images, slots)

    result = corners(found)
    if original_size is not None:
        originals = _for_each_image("original_size", original_size, images)[found.images]
        if letterbox is not None:
            result = _unboxed(result, sizes_of(graph, "letterbox", letterbox), originals)
        else:
            result = _resized(
                result, graph.value([[1.0, 1.0]]) if sizes is None else sizes[found.images], originals
            )
    starts, counts = _rows_of_images(found, images)
    places = up_to(graph.vector(slots))
    rows = where(places < counts.unsqueeze(1), starts.unsqueeze(1) + places, found.images.size())

    def padded(values: Value, padding: Any) -> Value:
        return concatenate([values, graph.value([padding], values.dtype)])[rows]

    return (
        padded(one_nan(from_columns(result)), [0] * 4).to(boxes.dtype if "float" in boxes.dtype else number),
        padded(one_nan(found.scores), 0).to(scores.dtype),
        padded(found.labels + params.first_class, -1),
        padded(found.anchors, -1),
        counts,
    )


def _candidates(
    scores: Value, params: DetectParams, has_background: bool, threshold: float | None
) -> Candidates:
    """Those that pass `threshold` and `classes`, by image, anchor and class."""
    table = scores.then("Flatten", axis=2)
    if params.softmax:
        table = _softmax(table)
    if has_background:
        table = table.between(params.first_class, END if params.first_class else -1, 1)
    every_class = params.scoring.every_class or not params.classes
    rows, labels, own = (_every_class if every_class else _best_class)(table, params, threshold is not None)
    found = Candidates(*divmod(rows, scores.size(1)), labels, own)
    if threshold is not None:
        found = found.only(rows_where(passes(found.scores, threshold)))
    if params.wanted is not None:
        wanted = scores.graph.value([-1, *params.wanted])
        matches = (found.labels.unsqueeze(1) == wanted).to("float32")
        found = found.only(rows_where(greatest(matches).take(0, 1) > 0))
    return found


def _every_class(table: Value, params: DetectParams, has_threshold: bool) -> tuple[Value, Value, Value]:
    """The row, the column and the score of each that might pass."""
    flat = table.reshape(-1)
    places = rows_where(flat >= params.scoring.floor) if has_threshold else up_to(flat.size())
    own = compiled(exp.sigmoid)(flat[places]) if params.scoring.sigmoid else flat[places]
    return *divmod(places, table.size(1)), own


def _best_class(table: Value, params: DetectParams, has_threshold: bool) -> tuple[Value, Value, Value]:
    if has_threshold:  # an anchor with a NaN fails later, whatever its peak is taken to be
        rows = rows_where(greatest(table).reshape(-1) >= params.scoring.floor)
        table = table[rows]
    else:
        rows = up_to(table.size())
    nans = table.is_nan().to("float32")
    has_nan = greatest(nans) > 0
    if params.scoring.sigmoid:
        table = _sigmoid_near_the_peak(table)
    by_nan, by_score = (table.graph.node("ArgMax", "int64", each, axis=1) for each in (nans, table))
    own = where(has_nan, math.nan, table.then("GatherElements", by_score, axis=1))
    return rows, where(has_nan, by_nan, by_score).take(0, 1), own.take(0, 1)


def _sigmoid_near_the_peak(logits: Value) -> Value:
    """And 0 for those that cannot tie with their row's best."""
    graph, flat = logits.graph, logits.reshape(-1)
    near = rows_where((logits >= compiled(exp.far_below)(greatest(logits))).reshape(-1))
    table = with_rows(graph.full((flat.size(),), 0, flat.dtype), near, compiled(exp.sigmoid)(flat[near]))
    return table.reshape(-1, logits.size(1))


def _softmax(logits: Value) -> Value:
    terms = compiled(formulas.weight)(logits, greatest(logits))
    steps = divmod(logits.size(1), logits.graph.vector(SOFTMAX_LANES))[0] + 1
    padded = terms.then("Pad", logits.graph.vector(0, 0, 0, steps * SOFTMAX_LANES - logits.size(1)))
    lanes = padded.reshape(-1, steps, SOFTMAX_LANES).then("CumSum", 1).take(-1, 1)  # ReduceSum has no order
    for width in 8, 4, 2, 1:
        lanes = lanes.between(0, width, 1) + lanes.between(width, 2 * width, 1)
    return compiled(formulas.probability)(terms, lanes, logits)


def _rows_of_images(found: Candidates, images: Value) -> tuple[Value, Value]:
    """Where each image's candidates start, and how many it has."""
    starts, lengths = runs_of(found.images)
    zeros, present = images.graph.full((images,), 0, "int64"), found.images[starts]
    return with_rows(zeros, present, starts), with_rows(zeros, present, lengths)


def _first_of_each_image(found: Candidates, images: Value, count: Any) -> Candidates:
    starts = _rows_of_images(found, images)[0]
    return found.only(rows_where(up_to(found.images.size()) - starts[found.images] < count))


def _for_each_image(name: str, given: Any, images: Value) -> Value:
    return sizes_of(images.graph, name, given).then("Expand", images.graph.vector(images, 2))


def _resized(corners: tuple[Value, ...], sizes: Value, originals: Value) -> tuple[Value, ...]:
    sides, wanted = sizes.to(corners[0].dtype).columns(2)[::-1], originals.columns(2)[::-1]
    return tuple(map(compiled(formulas.resized), corners, sides * 2, wanted * 2))


def _unboxed(corners: tuple[Value, ...], letterbox: Value, originals: Value) -> tuple[Value, ...]:
    canvas, original = letterbox.columns(2), originals.columns(2)
    gain = compiled(formulas.letterbox_gain)(canvas, original)
    frames = [compiled(formulas.letterbox_frame)(canvas[axis], original[axis], gain) for axis in (1, 0)]
    return clipped(tuple(map(compiled(formulas.unboxed), corners, frames * 2)), originals)


LOWERINGS = {"detect": detect}
