"""The records of the pools."""

from samebits.core.record import Record
from samebits.ops.pools import api, reference, samples

_ADAPTIVE = "(Tensor input, SymInt[2] output_size) -> "

RECORDS = [
    Record(
        api.avg_pool2d,
        "(Tensor input, int[2] kernel_size, int[2] stride, int[2] padding, bool ceil_mode, "
        "bool count_include_pad, int? divisor_override) -> Tensor",
        reference.avg_pool2d,
        samples.AVG_POOL2D,
    ),
    Record(
        api.adaptive_avg_pool2d,
        f"{_ADAPTIVE}Tensor",
        reference.adaptive_avg_pool2d,
        samples.ADAPTIVE_AVG_POOL2D,
    ),
    Record(
        api.adaptive_max_pool2d,
        f"{_ADAPTIVE}(Tensor, Tensor)",
        reference.adaptive_max_pool2d,
        samples.ADAPTIVE_MAX_POOL2D,
    ),
]
