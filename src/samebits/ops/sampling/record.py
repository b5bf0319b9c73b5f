"""The records of sampling and its gradients."""

from samebits.core.record import Record
from samebits.ops.sampling import api, gradient, gradient_samples, reference, samples

_RESIZING = (
    "SymInt[]? size, float[]? scale_factor, str mode, bool? align_corners, bool? recompute_scale_factor, "
    "bool antialias"
)
_SAMPLING = "Tensor input, Tensor grid, str mode, str padding_mode, bool? align_corners"

RECORDS = [
    Record(
        api.interpolate,
        f"(Tensor input, {_RESIZING}) -> Tensor",
        reference.interpolate,
        samples.INTERPOLATE,
        gradient.INTERPOLATE,
        axes=({"input": 0}, {"input": 1}),
    ),
    Record(
        api.grid_sample,
        f"({_SAMPLING}) -> Tensor",
        reference.grid_sample,
        samples.GRID_SAMPLE,
        gradient.GRID_SAMPLE,
        axes=({"input": 0, "grid": 0}, {"input": 1}, {"grid": 1}, {"grid": 2}),
    ),
    Record(
        api.interpolate_backward,
        f"(Tensor grad, SymInt[] input_size, {_RESIZING}) -> Tensor",
        reference.interpolate_backward,
        gradient_samples.INTERPOLATE_BACKWARD,
        gradient.INTERPOLATE_BACKWARD,
    ),
    Record(
        api.grid_sample_backward,
        f"(Tensor grad, {_SAMPLING}, bool by_input, bool by_grid) -> (Tensor, Tensor)",
        reference.grid_sample_backward,
        gradient_samples.GRID_SAMPLE_BACKWARD,
    ),
]
