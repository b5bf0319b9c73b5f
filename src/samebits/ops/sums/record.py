"""The records of the sums."""

from samebits.core.record import Record
from samebits.ops.sums import api, reference, samples

_OVER_AXES = "(Tensor input, int[1]? dim, bool keepdim) -> Tensor"

RECORDS = [
    Record(api.sum_over, _OVER_AXES, reference.sum_over, samples.SUM_OVER),
    Record(api.mean_over, _OVER_AXES, reference.mean_over, samples.MEAN_OVER),
    Record(api.cumsum, "(Tensor input, int dim) -> Tensor", reference.cumsum, samples.CUMSUM),
]
