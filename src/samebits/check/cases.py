"""The calls whose results have fingerprints. Add cases, and change none."""

import math
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import samebits
from samebits.check.inputs import Generator
from samebits.ops import box_iou, decode_boxes
from samebits.subnormals import keeps_subnormals


class Case(NamedTuple):
    name: str  # seeds the inputs
    operator: str
    make_arrays: Callable[[Generator], tuple[Any, ...]]
    options: dict[str, Any]
    large: bool = False

    @property
    def function(self) -> Callable[..., Any]:
        return _GRADIENTS.get(self.operator) or getattr(samebits, self.operator)

    @keeps_subnormals
    def arrays(self) -> tuple[Any, ...]:
        return self.make_arrays(Generator(zlib.crc32(self.name.encode())))


_GRADIENTS: dict[str, Callable[..., Any]] = {
    "box_iou_backward": box_iou.box_iou_backward,
    "decode_boxes_backward": decode_boxes.decode_boxes_backward,
}


def _nms_cases(dtype: str, size: int) -> list[Case]:
    def clusters(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.detections(size, dtype), draw.scores(size, dtype)

    def pairs(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.threshold_pairs(size // 2, 0.7, dtype), draw.scores(size, dtype)

    def bad_values(draw: Generator) -> tuple[np.ndarray, ...]:
        return tuple(draw.spoiled(array) for array in clusters(draw))

    def labelled(draw: Generator) -> tuple[np.ndarray, ...]:
        return *clusters(draw), draw.integers(3, size)

    limited = {"iou_threshold": 0.3, "score_threshold": -0.25, "max_output": size // 4}
    cases = [
        Case(f"nms/clusters/{dtype}/{size}", "nms", clusters, {"iou_threshold": 0.5}),
        Case(f"nms/threshold-pairs/{dtype}/{size}", "nms", pairs, {"iou_threshold": 0.7}),
        Case(f"nms/bad-values/{dtype}/{size}", "nms", bad_values, {"iou_threshold": 0.45}),
        Case(f"batched_nms/limited/{dtype}/{size}", "batched_nms", labelled, limited),
    ]
    return [case._replace(large=size > 1000) for case in cases]


def _crowd_case(operator: str) -> Case:
    """Large enough for a GPU to search a tree."""

    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        detections = draw.spoiled(draw.detections(60_000, per_object=30), 500), draw.scores(60_000)
        return detections if operator == "nms" else (*detections, draw.integers(3, 60_000))

    return Case(f"{operator}/crowd/float32/60000", operator, arrays, {"iou_threshold": 0.5}, large=True)


def _box_iou_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(180, dtype), one_in=40)
        return boxes[:40].reshape(2, 20, 4), boxes[40:]

    return Case(f"box_iou/{fmt}/{dtype}", "box_iou", arrays, {"fmt": fmt})


def _box_iou_backward_case(dtype: str, fmt: str) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes = draw.spoiled(draw.detections(36, dtype, per_object=40), one_in=40)
        return draw.uniform(-1, 1, 24, 16).astype(np.promote_types(dtype, "f4")), boxes[:24], boxes[20:]

    return Case(f"box_iou_backward/{fmt}/{dtype}", "box_iou_backward", arrays, {"fmt": fmt})


def _roi_align_cases(dtype: str, ratio: int, aligned: bool, large: bool) -> list[Case]:
    shape, regions, bins = ((3, 70, 41, 53), 300, (7, 7)) if large else ((2, 9, 8, 13), 5, (3, 4))

    def boxes(draw: Generator) -> np.ndarray:
        return draw.spoiled(draw.regions(regions, shape[0], shape[2] / 0.3, shape[3] / 0.3, dtype), one_in=60)

    def forward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, *shape).astype(dtype), one_in=400), boxes(draw)

    def backward(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-1, 1, regions, shape[1], *bins).astype(dtype), one_in=400), boxes(
            draw
        )

    name = f"ratio-{ratio}/{'aligned' if aligned else 'unaligned'}/{dtype}/{regions}"
    options = {"spatial_scale": 0.3, "sampling_ratio": ratio, "aligned": aligned}
    return [
        Case(f"roi_align/{name}", "roi_align", forward, {"output_size": bins, **options}, large),
        Case(
            f"roi_align_backward/{name}",
            "roi_align_backward",
            backward,
            {"input_shape": shape, **options},
            large,
        ),
    ]


def _pyramid(draw: Generator) -> tuple[Any, ...]:
    maps = [draw.uniform(-1, 1, 2, 2, 160 >> level, 200 >> level).astype("f4") for level in range(4)]
    return maps, draw.regions(40, 2, 640, 800)


def _ios_case(dtype: str, size: int) -> Case:
    def arrays(draw: Generator) -> tuple[np.ndarray, ...]:
        pairs = draw.threshold_pairs(size // 4, 0.7, dtype)
        pairs[1::2, 0] -= 100  # now the larger box, it covers that share of the other
        boxes = np.vstack([draw.detections(size // 2, dtype) + 100, pairs])
        return draw.spoiled(boxes, one_in=100), draw.scores(size, dtype)

    return Case(
        f"nms/ios/{dtype}/{size}", "nms", arrays, {"iou_threshold": 0.7, "metric": "ios"}, size > 1000
    )


def _decode_cases(dtype: str) -> list[Case]:
    def moderate(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.spoiled(draw.uniform(-25, 25, 2, 150, 4).astype(dtype), one_in=40), draw.detections(
            150, dtype
        )

    def with_grad(draw: Generator) -> tuple[np.ndarray, ...]:
        return draw.uniform(-1, 1, 2, 150, 4).astype(dtype), *moderate(draw)

    def whole_range_of_exp(draw: Generator) -> tuple[np.ndarray, ...]:
        reach = 760 if dtype == "float64" else 110
        deltas = draw.uniform(-reach, reach, 500, 4) / (1 << draw.integers(12, 500, 4)) * [0, 0, 1, 1]
        return deltas.astype(dtype), np.array([-1, -1, 1, 1], dtype)

    by_weights = {"weights": (10, 10, 5, 5), "image_size": (150.3, 190.7)}
    return [
        Case(f"decode_boxes/weights/{dtype}", "decode_boxes", moderate, by_weights),
        Case(
            f"decode_boxes/variances/{dtype}", "decode_boxes", moderate, {"variances": (0.1, 0.1, 0.2, 0.2)}
        ),
        Case(f"decode_boxes/exp/{dtype}", "decode_boxes", whole_range_of_exp, {"max_exponent": None}),
        Case(f"decode_boxes_backward/{dtype}", "decode_boxes_backward", with_grad, by_weights),
    ]


def _head_cases(dtype: str, size: int) -> list[Case]:
    def centred(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes, scores = draw.head(2, size, 5, dtype)
        boxes[..., 2:] -= boxes[..., :2]
        return draw.spoiled(boxes, one_in=60), draw.spoiled(scores, one_in=60)

    def logits(draw: Generator) -> tuple[np.ndarray, ...]:
        boxes, scores = draw.head(2, size, 5, dtype)
        return boxes, draw.spoiled(scores * 6, one_in=60)

    def multibox(draw: Generator) -> tuple[np.ndarray, ...]:
        return tuple(draw.spoiled(array, one_in=100) for array in draw.multibox_head(2, 4, size, dtype))

    def proposal(draw: Generator) -> tuple[np.ndarray, ...]:
        *maps, infos = draw.proposal_head(2, 6, math.isqrt(size // 6), math.isqrt(size // 6) + 2, dtype)
        return *(draw.spoiled(array, one_in=100) for array in maps), infos

    limits = {"score_threshold": 0.2, "iou_threshold": 0.45, "max_detections": size}
    framed = {
        "fmt": "cxcywh",
        "image_size": (15.1 * math.isqrt(size), 16.3 * math.isqrt(size)),
        "min_size": 20.1,
        "metric": "ios",
    }
    every_class = {"sigmoid": True, "multi_label": True, "pre_nms_top_k": size}
    rpn = {
        "rpn_pre_nms_top_n": size * 3 // 4,
        "rpn_post_nms_top_n": size // 2,
        "scales": (1, 2.5),
        "output_score": True,
    }
    cases = [
        Case(f"detect/best-class/{dtype}/{size}", "detect", centred, limits | framed),
        Case(f"detect/every-class/{dtype}/{size}", "detect", logits, limits | every_class),
        Case(
            f"multibox_detection/{dtype}/{size}", "multibox_detection", multibox, {"nms_topk": size * 3 // 4}
        ),
        Case(f"proposal/{dtype}/{size}", "proposal", proposal, {**rpn, "threshold": 0.4}),
    ]
    return [case._replace(large=size > 1000) for case in cases]


def _reduce_cases(dtype: str, rows: int) -> list[Case]:
    def numbers(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.numbers(dtype, rows, 7 * rows + 1, 3),)

    def spoiled(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.spoiled(draw.numbers(dtype, 2 * rows, 6), one_in=4),)

    def midpoints(draw: Generator) -> tuple[np.ndarray, ...]:
        return (draw.midpoint_rows(rows, rows + 4, dtype),)

    jobs = [(numbers, 0, "sum"), (numbers, 1, "avg"), (numbers, 1, "sum2"), (numbers, 0, "max")]
    if dtype.startswith("float"):
        jobs += [(spoiled, 1, "sum"), (spoiled, 1, "min"), (midpoints, 1, "sum")]
    return [
        Case(
            f"reduce/{op}/{make.__name__}/{dtype}/{rows}", "reduce", make, {"dim": dim, "op": op}, rows > 100
        )
        for make, dim, op in jobs
    ]


_PRIOR_OPTIONS = {"sizes": (0.37, 0.9), "ratios": (0.8, 2, 1 / 3), "clip": True, "offsets": (0.3, 0.6)}
_PYRAMID_OPTIONS = {"output_size": (4, 6), "scales": (1 / 4, 1 / 8, 1 / 16, 1 / 32), "sampling_ratio": 2}

CASES = [
    *(case for dtype in ("float32", "float64") for size in (200, 20_000) for case in _nms_cases(dtype, size)),
    *(
        _box_iou_case(dtype, fmt)
        for dtype in ("float16", "float32", "float64")
        for fmt in ("xyxy", "xywh", "cxcywh")
    ),
    *(
        _box_iou_backward_case(*each)
        for each in (("float32", "xyxy"), ("float64", "xywh"), ("float16", "cxcywh"))
    ),
    *(
        case
        for large in (False, True)
        for each in (("float32", 2, True), ("float32", 0, False), ("float64", 3, False), ("float16", 0, True))
        for case in _roi_align_cases(*each, large)
    ),
    Case("multiscale_roi_align/float32", "multiscale_roi_align", _pyramid, _PYRAMID_OPTIONS),
    *(_ios_case(dtype, size) for dtype in ("float32", "float64") for size in (200, 20_000)),
    *(case for dtype in ("float16", "float32", "float64") for case in _decode_cases(dtype)),
    *(case for dtype in ("float32", "float64") for size in (100, 5000) for case in _head_cases(dtype, size)),
    Case(
        "multibox_prior/float32", "multibox_prior", lambda _: (np.empty((1, 1, 7, 13), "f4"),), _PRIOR_OPTIONS
    ),
    *(
        case
        for dtype in ("uint8", "int16", "float16", "float32", "float64")
        for case in _reduce_cases(dtype, 5)
    ),
    *(case for dtype in ("uint8", "float32") for case in _reduce_cases(dtype, 200)),
    *map(_crowd_case, ("nms", "batched_nms")),
]
