"""The records of `topk` and `sort`."""

from samebits.core.record import Record
from samebits.ops.ordering import api, reference, samples

RECORDS = [
    Record(
        api.topk,
        "(Tensor input, SymInt k, int dim, bool largest) -> (Tensor, Tensor)",
        reference.topk,
        samples.TOPK,
    ),
    Record(
        api.sort, "(Tensor input, int dim, bool descending) -> (Tensor, Tensor)", reference.sort, samples.SORT
    ),
]
