"""The record of `proposal`."""

from samebits.core.record import Record, Suppression
from samebits.ops.proposal import adapter, api, reference, samples

_MAPS = "cls_prob", "bbox_pred"

RECORDS = [
    Record(
        api.proposal,
        "(Tensor cls_prob, Tensor bbox_pred, Tensor im_info, SymInt rpn_pre_nms_top_n=6000, "
        "SymInt rpn_post_nms_top_n=300, float threshold=0.7, float rpn_min_size=16.0, "
        "float[] scales=[4.0, 8.0, 16.0, 32.0], float[] ratios=[0.5, 1.0, 2.0], int feature_stride=16, "
        "bool iou_loss=False) -> (Tensor, Tensor)",
        reference.proposal,
        samples.PROPOSAL,
        axes=(dict.fromkeys((*_MAPS, "im_info"), 0), dict.fromkeys(_MAPS, 2), dict.fromkeys(_MAPS, 3)),
        suppression=Suppression("threshold", "cls_prob", adapter.images),
    )
]
