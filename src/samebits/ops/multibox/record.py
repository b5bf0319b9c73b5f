"""The records of `multibox_prior` and `multibox_detection`."""

from samebits.core.record import Record, Suppression
from samebits.ops.multibox import adapter, api, reference, samples

RECORDS = [
    Record(
        api.multibox_prior,
        "(Tensor data, float[] sizes=[1.0], float[] ratios=[1.0], bool clip=False, "
        "float[] steps=[-1.0, -1.0], float[] offsets=[0.5, 0.5]) -> Tensor",
        reference.multibox_prior,
        samples.MULTIBOX_PRIOR,
        axes=({"data": 2}, {"data": 3}),
    ),
    Record(
        api.multibox_detection,
        "(Tensor cls_prob, Tensor loc_pred, Tensor anchor, bool clip=True, float threshold=0.01, "
        "int background_id=0, float nms_threshold=0.5, bool force_suppress=False, "
        "float[] variances=[0.1, 0.1, 0.2, 0.2], SymInt nms_topk=-1) -> Tensor",
        reference.multibox_detection,
        samples.MULTIBOX_DETECTION,
        axes=({"cls_prob": 0, "loc_pred": 0}, {"cls_prob": 2, "loc_pred": 1, "anchor": 1}),
        suppression=Suppression("nms_threshold", "cls_prob", adapter.images),
    ),
]
