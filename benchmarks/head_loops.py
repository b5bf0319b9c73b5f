"""The heads as a careful user writes them in PyTorch: batched where that is possible, and NMS image by image.

Each returns a list with the scores and boxes of every image, and is spared the padding.
"""

import torch
from torchvision import ops

Found = list[tuple[torch.Tensor, ...]]


def yolo_loop(head: torch.Tensor, threshold: float, multi_label: bool, top_k: int) -> Found:
    found = []
    for rows, passes in zip(head.mT, head[:, 4:].amax(1) > threshold, strict=True):
        rows = rows[passes]
        if multi_label:
            anchors, labels = torch.where(rows[:, 4:] > threshold)
            boxes, scores = rows[anchors, :4], rows[:, 4:][anchors, labels]
        else:
            boxes, (scores, labels) = rows[:, :4], rows[:, 4:].max(1)
        if len(scores) > top_k:
            scores, best = scores.topk(top_k)
            boxes, labels = boxes[best], labels[best]
        reaches = boxes[:, 2:] / 2
        boxes = torch.cat([boxes[:, :2] - reaches, boxes[:, :2] + reaches], 1)
        kept = _nms_by_label(boxes, scores, labels, 0.7, 4096)[:300]
        found.append((scores[kept], boxes[kept], labels[kept]))
    return found


def ssd_loop(cls_prob: torch.Tensor, loc_pred: torch.Tensor, anchor: torch.Tensor, top_k: int) -> Found:
    all_scores, all_labels = cls_prob[:, 1:].max(1)
    all_scores, best = all_scores.topk(top_k)
    deltas = loc_pred.view(len(best), -1, 4).take_along_dim(best[..., None], 1)
    all_boxes = _decoded(anchor[0, best], deltas * 0.1).clamp(0, 1)
    found, counts = [], (all_scores >= 0.01).sum(1).tolist()
    for boxes, scores, labels, count in zip(
        all_boxes, all_scores, all_labels.gather(1, best), counts, strict=True
    ):
        kept = _nms_by_label(boxes[:count], scores[:count], labels[:count], 0.5, 2)
        found.append((scores[kept], boxes[kept], labels[kept]))
    return found


def rpn_loop(
    cls_prob: torch.Tensor, bbox_pred: torch.Tensor, im_info: torch.Tensor, edges: torch.Tensor
) -> Found:
    """`edges` are the anchors with 1 added to their far corners, which turns pixel counts into lengths."""
    deltas = bbox_pred.permute(0, 2, 3, 1).reshape(len(im_info), -1, 4)
    limits = im_info[:, None, :2].flip(2).repeat(1, 1, 2)
    all_boxes = torch.minimum(_decoded(edges, deltas).clamp(min=0), limits)
    small = (all_boxes[..., 2:] - all_boxes[..., :2]).amin(2) < 16 * im_info[:, 2:]
    all_scores, best = cls_prob[:, 9:].permute(0, 2, 3, 1).flatten(1).masked_fill(small, -1).topk(6000)
    found = []
    for boxes, scores in zip(all_boxes.take_along_dim(best[..., None], 1), all_scores, strict=True):
        kept = ops.nms(boxes, scores, 0.7)[:300]
        found.append((scores[kept], boxes[kept]))
    return found


def _decoded(anchors: torch.Tensor, deltas: torch.Tensor) -> torch.Tensor:
    sides = anchors[..., 2:] - anchors[..., :2]
    centres, reaches = anchors[..., :2] + (deltas[..., :2] + 0.5) * sides, deltas[..., 2:].exp() * sides / 2
    return torch.cat([centres - reaches, centres + reaches], -1)


def _nms_by_label(
    boxes: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor, threshold: float, extent: int
) -> torch.Tensor:
    """On a GPU, shifting boxes apart by a known `extent` is faster than `batched_nms`."""
    if boxes.is_cuda or len(boxes) <= 1000:
        return ops.nms(boxes + labels[:, None] * extent, scores, threshold)
    return ops.batched_nms(boxes, scores, labels, threshold)
