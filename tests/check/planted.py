"""Small implementations with one fault each, for the checker to name."""

import itertools

import numpy as np

import samebits


def areas(boxes):
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(box, boxes):
    sides = np.maximum(np.minimum(box[..., 2:], boxes[..., 2:]) - np.maximum(box[..., :2], boxes[..., :2]), 0)
    return sides[..., 0] * sides[..., 1]


@np.errstate(all="ignore")
def iou(box, boxes):
    shared = intersections(box, boxes)
    return shared / (areas(box) + areas(boxes) - shared)


def above(box, boxes, threshold):
    return iou(box, boxes).astype("f8") > threshold


def by_index(scores):
    return np.argsort(-scores, kind="stable")


def greedy(kills=above, order=by_index, prepare=lambda boxes: boxes, finish=lambda kept: kept):
    """With no arguments, a right `nms` for float32 and float64."""

    def nms(boxes, scores, threshold):
        boxes, alive, kept = prepare(boxes), order(scores), []
        while len(alive):
            kept.append(alive[0])
            alive = alive[1:][~kills(boxes[alive[0]], boxes[alive[1:]], threshold)]
        return finish(np.array(kept, np.int64))

    return nms


def last_first(scores):
    return np.argsort(scores, kind="stable")[::-1]


def at_or_above(box, boxes, threshold):
    return iou(box, boxes) >= threshold


def by_product(box, boxes, threshold):
    shared = intersections(box, boxes)
    return shared > threshold * (areas(box) + areas(boxes) - shared)


def fused(box, boxes, threshold):
    """torchvision's GPU rule: one area is not rounded, and the threshold is."""
    shared, sides = intersections(box, boxes), (boxes[:, 2:] - boxes[:, :2]).astype("f8")
    return shared / ((sides[:, 0] * sides[:, 1] + areas(box)).astype("f4") - shared) > np.float32(threshold)


def through_centres(boxes):
    centres, reaches = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 2
    return np.hstack([centres - reaches, centres + reaches])


def per_label(nms):
    def batched_nms(boxes, scores, labels, threshold):
        groups = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        kept = np.sort(np.concatenate([rows[nms(boxes[rows], scores[rows], threshold)] for rows in groups]))
        return kept[by_index(scores[kept])]

    return batched_nms


def shifted_by_label(boxes, scores, labels, threshold):
    with np.errstate(all="ignore"):
        shifts = labels.astype(boxes.dtype) * (boxes.max() + 1)
    return samebits.nms(boxes + shifts[:, None], scores, threshold)


def alternating(*functions):
    turns = itertools.cycle(functions)
    return lambda *arguments: next(turns)(*arguments)


def last_wins(boxes, scores, threshold):
    """At the top of a module, so that a saved script can import it."""
    return greedy(order=last_first)(boxes, scores, threshold)
