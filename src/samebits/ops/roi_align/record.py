"""The records of RoIAlign and its gradient."""

from samebits.core.record import Record
from samebits.ops.roi_align import api, gradient, reference, samples

_SAMPLING = 'float spatial_scale=1.0, int sampling_ratio=-1, bool aligned=False, str layout="NCHW"'
_REGIONS = "Tensor boxes, int[2] output_size"
_PYRAMID = (
    "float[] scales, int sampling_ratio, bool aligned, float canonical_scale, int canonical_level, str layout"
)

RECORDS = [
    Record(
        api.roi_align,
        f"(Tensor input, {_REGIONS}, {_SAMPLING}, bool validate=False) -> Tensor",
        reference.roi_align,
        samples.ROI_ALIGN,
        gradient.ROI_ALIGN,
        axes=({"boxes": 0}, {"input": 1}),
    ),
    Record(
        api.roi_align_backward,
        f"(Tensor grad, Tensor boxes, SymInt[] input_shape, {_SAMPLING}) -> Tensor",
        reference.roi_align_backward,
        samples.ROI_ALIGN_BACKWARD,
        gradient.ROI_ALIGN_BACKWARD,
        axes=({"grad": 0, "boxes": 0},),
    ),
    Record(
        api.multiscale_roi_align,
        f"(Tensor[] features, {_REGIONS}, {_PYRAMID}, bool validate) -> Tensor",
        reference.multiscale_roi_align,
        samples.MULTISCALE_ROI_ALIGN,
        gradient.MULTISCALE_ROI_ALIGN,
        axes=({"boxes": 0}, {"features": 1}),
    ),
    Record(
        api.multiscale_roi_align_backward,
        f"(Tensor grad, Tensor boxes, SymInt[] shapes, str dtypes, {_PYRAMID}) -> Tensor[]",
        samples=samples.MULTISCALE_ROI_ALIGN_BACKWARD,
        gradient=gradient.MULTISCALE_ROI_ALIGN_BACKWARD,
    ),
    Record(api.join_regions, "(Tensor[] boxes, SymInt images, bool wide) -> Tensor"),
]
