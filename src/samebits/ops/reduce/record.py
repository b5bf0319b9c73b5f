"""The record of `reduce`."""

from samebits.core.record import Record
from samebits.ops.reduce import api, reference, samples

RECORDS = [
    Record(
        api.reduce,
        '(Tensor src, int dim, str op="sum", ScalarType? dtype=None) -> Tensor',
        reference.reduce,
        samples.REDUCE,
        axes=({"src": 0}, {"src": 1}, {"src": 2}),
    )
]
