"""The records of the functions."""

from samebits.core.record import Record
from samebits.ops.functions import api, reference, samples

RECORDS = [
    Record(
        api.elementwise, "(Tensor input, str function) -> Tensor", reference.elementwise, samples.ELEMENTWISE
    ),
    Record(
        api.pairwise,
        "(Tensor input, Tensor other, str function) -> Tensor",
        reference.pairwise,
        samples.PAIRWISE,
    ),
]
