"""Small calls of every operator, with its options in use: (name, positional arguments, keywords)."""

import numpy as np

from samebits.check.inputs import Generator

_draw = Generator(1)
_BOXES, _SCORES = _draw.detections(60), _draw.scores(60)
_MAPS = [_draw.uniform(-1, 1, 2, 3, 40 >> level, 48 >> level).astype("f4") for level in range(3)]
_REGIONS = _draw.regions(9, 2, 320, 384)
_DELTAS, _HEAD = _draw.uniform(-1, 1, 2, 60, 4).astype("f4"), _draw.head(2, 60, 3)
_SIZES = np.float32([[90, 100], [110, 80]])
_LIMITS = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_detections": 12}
_RPN = {"scales": (1, 2.5), "rpn_post_nms_top_n": 10}

CALLS = {
    "nms": ("nms", (_BOXES, _SCORES, 0.5), {}),
    "nms, limited": ("nms", (_BOXES, _SCORES, 0.3), {"score_threshold": 0, "max_output": 5, "metric": "ios"}),
    "batched_nms": ("batched_nms", (_BOXES, _SCORES, _draw.integers(3, 60), 0.5), {}),
    "box_iou": ("box_iou", (_BOXES[:10], _BOXES), {}),
    "box_iou, broadcast": ("box_iou", (_BOXES.reshape(3, 20, 4), _BOXES[:7].astype("f8"), "xywh"), {}),
    "roi_align": ("roi_align", (_MAPS[0], _REGIONS, 3), {"spatial_scale": 0.125}),
    "roi_align, NHWC": (
        "roi_align",
        (_MAPS[0].transpose(0, 2, 3, 1), [_REGIONS[:4, 1:], _REGIONS[4:, 1:]], (2, 3), 0.125, 2, True),
        {"layout": "NHWC"},
    ),
    "roi_align_backward": (
        "roi_align_backward",
        (_draw.uniform(-1, 1, 9, 3, 2, 4).astype("f4"), _REGIONS, (2, 3, 40, 48), 0.125, 2),
        {},
    ),
    "multiscale_roi_align": (
        "multiscale_roi_align",
        ([_MAPS[0], _MAPS[1].astype("f2"), _MAPS[2]], _REGIONS, 2, (1 / 8, 1 / 16, 1 / 32), 2),
        {"canonical_scale": 56},
    ),
    "decode_boxes": ("decode_boxes", (_DELTAS, _BOXES), {}),
    "decode_boxes, clipped": (
        "decode_boxes",
        (_DELTAS, _BOXES),
        {"weights": (10, 10, 5, 5), "image_size": (90, 99.5)},
    ),
    "decode_boxes, sizes": (
        "decode_boxes",
        (_DELTAS, _BOXES),
        {"variances": (0.1, 0.1, 0.2, 0.2), "image_size": _SIZES},
    ),
    "detect": ("detect", _HEAD, _LIMITS),
    "detect, options": (
        "detect",
        _HEAD,
        _LIMITS | {"sigmoid": True, "image_size": _SIZES, "pre_nms_top_k": 30, "min_size": 2},
    ),
    "multibox_prior": ("multibox_prior", (_MAPS[2], (0.3, 0.5), (1, 2)), {}),
    "multibox_detection": ("multibox_detection", _draw.multibox_head(2, 3, 40), {"nms_topk": 20}),
    "proposal": ("proposal", _draw.proposal_head(2, 6, 4, 5), _RPN),
    "proposal, scores": ("proposal", _draw.proposal_head(2, 6, 4, 5), _RPN | {"output_score": True}),
    "reduce": ("reduce", (_MAPS[0][0, 0], 1), {}),
    "reduce, bytes": ("reduce", (_draw.numbers("u1", 20, 30, 3), 0, 4, 4), {}),
}


def converted(convert, value):
    """With `convert` applied to each array."""
    if isinstance(value, dict):
        return {key: converted(convert, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value)(converted(convert, each) for each in value)
    return convert(value) if isinstance(value, np.ndarray) else value
