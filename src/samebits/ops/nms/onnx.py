"""NMS in ONNX.

`NonMaxSuppression` has our IoU for float32 boxes that are not inverted. It gets ranks in place of scores, so
a runtime has no tie to break.
"""

from typing import Any

from samebits.core.arrays import FLOATS
from samebits.core.options import BOX_FORMATS, by_smaller_area, real_number
from samebits.formulas import coding
from samebits.ops.nms.params import overlap_threshold
from samebits.runtime.onnx.formulas import compiled, where
from samebits.runtime.onnx.graph import (
    END,
    InexpressibleError,
    Value,
    arithmetic_type,
    concatenate,
    from_columns,
)
from samebits.runtime.onnx.operands import check_shape, check_upright, count_of
from samebits.runtime.onnx.rows import (
    comparable,
    ranked_rows,
    rows_where,
    runs_of,
    sorted_rows,
    up_to,
)

# Labels are padded to one length, as the batch of a node. Those of like size share a node, so that padding
# multiplies the memory by at most this root of the longest's length.
SIZE_CLASSES = 3


def batched_nms(
    boxes: Value,
    scores: Value,
    idxs: Value | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_output: Any,
    metric: str,
    fmt: str,
) -> Value:
    check_upright(fmt)
    for name, each, shape in ("boxes", boxes, "N, 4"), ("scores", scores, "N"), ("idxs", idxs, "N"):
        if each is not None:
            check_shape(name, each, shape)
    threshold = suppression_threshold(boxes, iou_threshold, metric)
    if scores.dtype == "uint64":
        raise InexpressibleError("TopK cannot rank scores of uint64. Convert them to int64")
    limit = END if max_output is None else count_of("max_output", max_output)
    scores = comparable(scores)
    if score_threshold is None:
        rows = ranked_rows(scores)
    else:
        rows = rows_where(passes(scores, score_threshold))
        rows = rows[sorted_rows(scores[rows], descending=True)]
    corners = corners_of(boxes.to("float32")[rows], fmt)
    labels = None if idxs is None else comparable(idxs)[rows]
    return rows[survivors(corners, labels, threshold, limit).between(0, limit)]


def nms(**arguments: Any) -> Value:
    return batched_nms(idxs=None, **arguments)


def suppression_threshold(boxes: Value, iou_threshold: float, metric: str) -> float:
    if by_smaller_area(metric):
        raise InexpressibleError("NonMaxSuppression knows only the IoU, got metric='ios'")
    if arithmetic_type(boxes) != "float32":
        raise InexpressibleError(
            f"NonMaxSuppression computes in float32, and boxes of {boxes.dtype} need float64. "
            "Pass boxes.float()"
        )
    return overlap_threshold("iou_threshold", iou_threshold, metric, False).threshold


def passes(scores: Value, score_threshold: float) -> Value:
    threshold = real_number("score_threshold", score_threshold)
    if scores.dtype in FLOATS:
        return scores > float(threshold)
    return scores == scores if threshold < -END - 1 else scores > int(min(threshold, END) // 1)


def corners_of(boxes: Value, fmt: str) -> tuple[Value, ...]:
    columns = boxes.columns()
    (x1, x2), (y1, y2) = (
        compiled(coding.corners)(*columns[axis::2], BOX_FORMATS.index(fmt)) for axis in range(2)
    )
    return x1, y1, x2, y2


def survivors(corners: tuple[Value, ...], labels: Value | None, threshold: float, limit: Any) -> Value:
    """The rows that are kept, in order, of boxes whose ranks go by row within a label, up to `limit` each."""
    x1, y1, x2, y2 = corners
    # The node would turn an inverted box round.
    boxes = where(((x2 > x1) & (y2 > y1)).unsqueeze(1), from_columns(corners), 0)
    if labels is None:
        return _kept(boxes.unsqueeze(0), (x1.size() - up_to(x1.size())).unsqueeze(0), threshold, limit)[1]
    by_label = ranked_rows(labels)
    kept = by_label[_kept_in_runs(boxes[by_label], *runs_of(labels[by_label]), threshold, limit)]
    return kept[sorted_rows(kept)]


def _kept_in_runs(boxes: Value, starts: Value, lengths: Value, threshold: float, limit: Any) -> Value:
    graph, sizes = boxes.graph, lengths.to("float32")
    longest = _longest(sizes)
    boxes = concatenate([boxes, graph.full((longest, 4), 0, "float32")])
    bounds = [
        longest.to("float32").then("Pow", sizes.like(step / SIZE_CLASSES)) for step in range(1, SIZE_CLASSES)
    ]
    kept = []
    for least, most in zip([0, *bounds], [*bounds, float("inf")], strict=True):
        runs = rows_where((sizes > least) & ~(sizes > most))
        first, places = starts[runs], up_to(_longest(sizes[runs]))
        padded, ranks = boxes[first.unsqueeze(1) + places], lengths[runs].unsqueeze(1) - places
        run, place = _kept(padded, ranks, threshold, limit)
        kept.append(first[run] + place)
    return concatenate(kept)


def _longest(sizes: Value) -> Value:
    return concatenate([sizes, sizes.like(1)]).then("ReduceMax").to("int64")


def _kept(boxes: Value, ranks: Value, threshold: float, limit: Any) -> tuple[Value, Value]:
    """The set and the place of each kept box of (sets, N, 4). `ranks` count down to 1, and on in padding."""
    graph, scores = boxes.graph, ranks.to("float32").unsqueeze(1)
    options = graph.vector(limit), scores.like(threshold), scores.like(0)
    kept = graph.node("NonMaxSuppression", "int64", boxes, scores, *options)
    return kept.take(0, 1), kept.take(2, 1)


LOWERINGS = {"nms": nms, "batched_nms": batched_nms}
