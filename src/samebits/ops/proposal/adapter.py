"""`proposal` as the checker judges it: one NMS for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samebits.ops.heads.adapter import Head
from samebits.ops.nms.adapter import (
    Answer,
    Image,
    UnreadableError,
    checked_results,
)
from samebits.ops.proposal.reference import candidates


def images(
    dtypes: Mapping[str, str], cls_prob: Any, bbox_pred: Any, im_info: Any, **options: Any
) -> list[Image]:
    slots = int(options["rpn_post_nms_top_n"])
    shapes = [(len(cls_prob) * slots, 5), (len(cls_prob) * slots, 1)][: 1 + bool(options["output_score"])]
    coding = [options[name] for name in ("rpn_min_size", "scales", "ratios", "feature_stride", "iou_loss")]
    one_more = np.array([0, 0, 1, 1])  # this head counts both ends of a side

    def image(number: int) -> Image:
        corners, values = candidates(cls_prob[number], bbox_pred[number], im_info[number], *coding)
        head, every = Head(dtypes, corners + one_more, values), np.ones(len(values), bool)
        top_k = options["rpn_pre_nms_top_n"] if options["rpn_pre_nms_top_n"] > 0 else None
        selection = head.selection(
            np.zeros(len(values), int), options["threshold"], "iou", every, every, top_k, slots
        )

        def read(results: Sequence[np.ndarray]) -> Answer:
            found = np.hstack(checked_results(results, shapes))[number * slots : (number + 1) * slots]
            bits = found.view(f"u{found.itemsize}")
            count = 1 + int(np.append((bits[1:] == bits[0]).all(1), True).argmax())
            if (bits != bits[np.arange(slots) % count]).any() or (found[:, 0] != number).any():
                raise UnreadableError("does not fill the image's rows with its kept boxes, over and over")
            kept = head.rows(
                (row[1:5] + one_more, row[5] if len(row) > 5 else None, every) for row in found[:count]
            )
            return Answer(kept, kept)

        return Image(selection, read)

    return [image(number) for number in range(len(cls_prob) if slots else 0)]
