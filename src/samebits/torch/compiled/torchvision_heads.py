"""torchvision's loops over images and levels, as `detect` on whole batches, with the same bytes.

Where a loop drops a box, its score here becomes -inf. So no size depends on a value until the counts are
read, and all before that is captured.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.ops.detect.api import Detections, detect
from samebits.runtime.forking import load
from samebits.torch.compiled import torchvision_parts
from samebits.torch.compiled.known_code import Original, Replacement, captured
from samebits.torch.compiled.torchvision_parts import HOME, on_device

Sizes = Sequence[tuple[int, int]]


def groups() -> list[list[Replacement]]:
    rpn, heads = load(f"{HOME}.rpn").RegionProposalNetwork, load(f"{HOME}.roi_heads").RoIHeads
    detectors, name = load(HOME), "postprocess_detections"
    return [
        [
            Replacement(rpn, "forward", _propose, "daac793c"),
            Replacement(rpn, "filter_proposals", _filter_proposals, "4a47deb5"),
        ],
        [Replacement(heads, name, _of_regions, "5e9f08f8")],
        [Replacement(detectors.FCOS, name, _of_levels, "17188486")],
        [Replacement(detectors.RetinaNet, name, _of_levels, "8fbb5616")],
        [Replacement(detectors.ssd.SSD, name, _of_classes, "322ae4fa")],
    ]


def _sizes(sizes: Sizes, like: Tensor) -> Tensor:
    return on_device(tuple(map(tuple, sizes)), like.device)


def _is_usual(owner: Any, like: Tensor, *limits: int) -> bool:
    is_stock = type(owner.box_coder).__module__.startswith(HOME)
    are_limits = all(type(each) is int and each > 0 for each in limits)
    return (
        is_stock and are_limits and owner.nms_thresh >= 0 and like.dtype is torch.float32 and like.numel() > 0
    )


def _where(passes: Tensor, scores: Tensor) -> Tensor:
    return torch.where(passes, scores, -math.inf)


def _suppressed(
    owner: Any, boxes: Tensor, scores: Tensor, sizes: Tensor, limit: int, **options: Any
) -> Detections[Tensor]:
    """`relu` first, since `clamp` makes a zero +0 and `detect` leaves it."""
    options |= {"score_threshold": -1.0, "iou_threshold": owner.nms_thresh, "image_size": sizes}
    return detect(boxes.relu(), scores, max_detections=limit, **options)


def _by_label(scores: Tensor, labels: Tensor, classes: int) -> Tensor:
    return _where(labels.unsqueeze(-1) == torch.arange(classes, device=scores.device), scores.unsqueeze(-1))


def _rows(values: Tensor, places: Tensor) -> Tensor:
    return values.gather(1, places.unsqueeze(-1).expand(-1, -1, values.size(2)))


def _trimmed(counts: Tensor, *padded: Tensor) -> list[list[Tensor]]:
    listed = counts.tolist()
    return [[values[image, :count] for image, count in enumerate(listed)] for values in padded]


def _as_dicts(found: Sequence[Tensor]) -> list[dict[str, Tensor]]:
    return [
        dict(zip(("boxes", "scores", "labels"), each, strict=True))
        for each in zip(*_trimmed(*found), strict=True)
    ]


def _propose(
    original: Original, rpn: Any, images: Any, features: dict[str, Tensor], targets: Any = None
) -> Any:
    like, homes = (
        next(iter(features.values())),
        [type(each).__module__ for each in (rpn, rpn.anchor_generator)],
    )
    is_stock = homes == [f"{HOME}.rpn", f"{HOME}.anchor_utils"] and "filter_proposals" not in vars(rpn)
    if rpn.training or not is_stock or not _is_usual(rpn, like, rpn.pre_nms_top_n(), rpn.post_nms_top_n()):
        return original(rpn, images, features, targets)
    # As a tensor, the sizes before padding make no other graph or recording.
    padded = type(images)(images.tensors, _sizes(images.image_sizes, like))
    (counts, boxes), losses = captured(original, rpn, padded, features)
    may_pad = torchvision_parts.THREAD.padding_rpn is rpn and like.device.type in torchvision_parts.PADS_ON
    return list(boxes) if may_pad else _trimmed(counts, boxes)[0], losses


def _filter_proposals(
    original: Original, rpn: Any, boxes: Tensor, logits: Tensor, sizes: Any, counts: list[int]
) -> Any:
    if not isinstance(sizes, Tensor):
        return original(rpn, boxes, logits, sizes, counts)
    logits = logits.reshape(len(boxes), -1)
    best = rpn._get_top_n_idx(logits, counts)
    levels = [
        torch.full((min(rpn.pre_nms_top_n(), count),), at, device=boxes.device)
        for at, count in enumerate(counts)
    ]
    scores = logits.gather(1, best).sigmoid()
    scores = _by_label(_where(scores >= rpn.score_thresh, scores), torch.cat(levels), len(counts))
    found = _suppressed(rpn, _rows(boxes, best), scores, sizes, rpn.post_nms_top_n(), min_size=rpn.min_size)
    return (found.counts, found.boxes), None


def _of_regions(
    original: Original, heads: Any, logits: Tensor, codes: Tensor, regions: list[Tensor], sizes: Sizes
) -> Any:
    if not _is_usual(heads, logits, heads.detections_per_img) or codes.size(-1) != 4 * logits.size(-1):
        return original(heads, logits, codes, regions, sizes)
    counts = [len(each) for each in regions]
    if len(set(counts)) == 1:
        batch = [each.unflatten(0, (len(counts), -1)) for each in (logits, codes, torch.cat(regions))]
    else:  # NaN passes no threshold
        pad = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_value=math.nan)
        batch = [pad(list(each)) for each in (logits.split(counts), codes.split(counts), regions)]
    return tuple(_trimmed(*captured(_detect_in_regions, heads, *batch, _sizes(sizes, logits))))


def _detect_in_regions(heads: Any, logits: Tensor, codes: Tensor, regions: Tensor, sizes: Tensor) -> Any:
    boxes = heads.box_coder.decode(codes.flatten(0, 1), [regions.flatten(0, 1)]).reshape(*logits.shape, 4)
    scores = logits.softmax(-1)[..., 1:]
    scores = _where(scores > heads.score_thresh, scores)
    found = _suppressed(
        heads, boxes[:, :, 1:], scores, sizes, heads.detections_per_img, multi_label=True, min_size=1e-2
    )
    return found.counts, found.boxes, found.scores, found.labels + 1


def _of_levels(
    original: Original, model: Any, outputs: dict[str, list[Tensor]], anchors: Any, sizes: Sizes
) -> Any:
    like = outputs["cls_logits"][0]
    if not _is_usual(model, like, model.topk_candidates, model.detections_per_img):
        return original(model, outputs, anchors, sizes)
    by_level = [torch.stack(each) for each in zip(*anchors, strict=True)]
    is_fcos = isinstance(model, load(HOME).FCOS)
    return _as_dicts(captured(_detect_in_levels, model, outputs, by_level, _sizes(sizes, like), is_fcos))


def _detect_in_levels(
    model: Any, outputs: dict[str, list[Tensor]], anchors: list[Tensor], sizes: Tensor, is_fcos: bool
) -> Any:
    parts, classes = [], outputs["cls_logits"][0].size(2)
    for level, logits in enumerate(outputs["cls_logits"]):
        scores = logits.sigmoid()
        if is_fcos:
            scores = (scores * outputs["bbox_ctrness"][level].sigmoid()).sqrt()
        scores = _where(scores > model.score_thresh, scores).flatten(1)
        scores, places = scores.topk(min(model.topk_candidates, scores.size(1)))
        rows = places // classes
        parts.append(
            (scores, places, _rows(outputs["bbox_regression"][level], rows), _rows(anchors[level], rows))
        )
    scores, places, codes, chosen = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    decode = model.box_coder.decode if is_fcos else model.box_coder.decode_single
    boxes = decode(codes.flatten(0, 1), chosen.flatten(0, 1)).reshape(codes.shape)
    found = _suppressed(
        model, boxes, _by_label(scores, places % classes, classes), sizes, model.detections_per_img
    )
    return found.counts, found.boxes, found.scores, found.labels


def _of_classes(
    original: Original, model: Any, outputs: dict[str, Tensor], anchors: list[Tensor], sizes: Sizes
) -> Any:
    logits, codes = outputs["cls_logits"], outputs["bbox_regression"]
    if not _is_usual(model, logits, model.topk_candidates, model.detections_per_img, logits.size(2) - 1):
        return original(model, outputs, anchors, sizes)
    return _as_dicts(
        captured(_detect_in_classes, model, logits, codes, torch.stack(anchors), _sizes(sizes, logits))
    )


def _detect_in_classes(model: Any, logits: Tensor, codes: Tensor, anchors: Tensor, sizes: Tensor) -> Any:
    boxes = model.box_coder.decode_single(codes.flatten(0, 1), anchors.flatten(0, 1)).reshape(codes.shape)
    scores = logits.softmax(-1)[..., 1:].mT
    scores, rows = _where(scores > model.score_thresh, scores).topk(
        min(model.topk_candidates, scores.size(2))
    )
    classes, each = scores.shape[1:]
    labels = torch.arange(classes * each, device=scores.device) // each  # ties go by class first
    scores = _by_label(scores.flatten(1), labels, classes)
    found = _suppressed(model, _rows(boxes, rows.flatten(1)), scores, sizes, model.detections_per_img)
    return found.counts, found.boxes, found.scores, found.labels + 1
