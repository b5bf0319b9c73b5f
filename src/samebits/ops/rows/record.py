"""The records of softmax and the norms."""

from samebits.core.record import Record
from samebits.ops.rows import api, reference, samples

_AFFINE = "Tensor? weight, Tensor? bias"

RECORDS = [
    Record(
        api.softmax,
        "(Tensor input, int dim, ScalarType? dtype=None) -> Tensor",
        reference.softmax,
        samples.SOFTMAX,
        axes=({"input": 0}, {"input": 1}),
    ),
    Record(
        api.layer_norm,
        f"(Tensor input, SymInt[] normalized_shape, {_AFFINE}, float eps) -> Tensor",
        reference.layer_norm,
        samples.LAYER_NORM,
        axes=({"input": 0}, {"input": -1, "weight": -1, "bias": -1}),
    ),
    Record(
        api.group_norm,
        f"(Tensor input, int num_groups, {_AFFINE}, float eps) -> Tensor",
        reference.group_norm,
        samples.GROUP_NORM,
        axes=({"input": 0}, {"input": 1, "weight": 0, "bias": 0}),
    ),
    Record(
        api.batch_norm,
        f"(Tensor input, Tensor running_mean, Tensor running_var, {_AFFINE}, bool training, float? momentum, "
        "float eps) -> Tensor",
        reference.batch_norm,
        samples.BATCH_NORM,
        axes=({"input": 0}, {"input": 1, "running_mean": 0, "running_var": 0, "weight": 0, "bias": 0}),
    ),
]
