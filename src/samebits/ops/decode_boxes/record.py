"""The records of `decode_boxes` and its gradient."""

from samebits.core.record import Record
from samebits.ops.decode_boxes import api, gradient, reference, samples
from samebits.ops.decode_boxes.params import MAX_EXPONENT
from samebits.ops.heads.params import IMAGE_SIZE_SCHEMA

_ARGUMENTS = (
    "Tensor deltas, Tensor anchors, float[]? weights=None, float[]? variances=None, "
    f"float? max_exponent={MAX_EXPONENT!r}, {IMAGE_SIZE_SCHEMA}"
)

RECORDS = [
    Record(
        api.decode_boxes,
        f"({_ARGUMENTS}) -> Tensor",
        reference.decode_boxes,
        samples.DECODE_BOXES,
        gradient.DECODE_BOXES,
        axes=({"deltas": -2, "anchors": -2},),
    ),
    Record(
        api.decode_boxes_backward,
        f"(Tensor grad, {_ARGUMENTS}) -> Tensor",
        reference.decode_boxes_backward,
        samples.DECODE_BOXES_BACKWARD,
        gradient.DECODE_BOXES_BACKWARD,
    ),
]
