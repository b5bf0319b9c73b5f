"""The records of sampling."""

from samebits.core.record import Record
from samebits.ops.sampling import api, reference, samples

RECORDS = [
    Record(
        api.interpolate,
        "(Tensor input, SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, "
        "bool? recompute_scale_factor, bool antialias) -> Tensor",
        reference.interpolate,
        samples.INTERPOLATE,
        axes=({"input": 0}, {"input": 1}),
    ),
    Record(
        api.grid_sample,
        "(Tensor input, Tensor grid, str mode, str padding_mode, bool? align_corners) -> Tensor",
        reference.grid_sample,
        samples.GRID_SAMPLE,
        axes=({"input": 0, "grid": 0}, {"input": 1}, {"grid": 1}, {"grid": 2}),
    ),
]
