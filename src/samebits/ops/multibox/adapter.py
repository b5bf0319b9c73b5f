"""`multibox_detection` as the checker judges it: one NMS for each image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samebits.ops.heads.adapter import Head
from samebits.ops.multibox.reference import candidates
from samebits.ops.nms.adapter import (
    Answer,
    Image,
    UnreadableError,
    checked_results,
)


def images(
    dtypes: Mapping[str, str], cls_prob: Any, loc_pred: Any, anchor: Any, **options: Any
) -> list[Image]:
    def image(number: int) -> Image:
        rows = candidates(
            cls_prob[number],
            loc_pred[number],
            anchor[0],
            options["clip"],
            options["threshold"],
            options["variances"],
        )
        head, every = Head(dtypes, rows[:, 2:], rows[:, 1]), np.ones(len(rows), bool)
        labels = rows[:, 0].astype(int) * (not options["force_suppress"])
        top_k = options["nms_topk"] if options["nms_topk"] > 0 else None
        selection = head.selection(labels, options["nms_threshold"], "iou", every, every, top_k, None)

        def read(results: Sequence[np.ndarray]) -> Answer:
            found = checked_results(results, [(len(cls_prob), anchor.shape[1], 6)])[0][number]
            count = min(len(rows), top_k or len(rows))
            if (found[count:] != -1).any():
                raise UnreadableError(f"has other values than -1 after its first {count:,} rows")
            listed = head.rows(
                (row[2:], row[1], (rows[:, 0] == row[0]) | (row[0] == -1)) for row in found[:count]
            )
            return Answer(listed[found[:count, 0] != -1], listed)

        return Image(selection, read)

    return [image(number) for number in range(len(cls_prob) if 0 < options["nms_threshold"] <= 1 else 0)]
