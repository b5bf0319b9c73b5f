"""Synthetic outputs of detection heads. Anchors near an object score high and predict boxes like its own."""

import numpy as np

import samebits
from samebits.core.generator import Generator
from samebits.ops.box_iou.rotated_samples import clustered

OBJECTS = 12


def yolo_head(images: int) -> np.ndarray:
    """(images, 4 + 80, 8400): centre, size and probabilities on three grids over 640 x 640 pixels."""
    random = np.random.default_rng(1)
    grids = [(np.indices((640 // step,) * 2).reshape(2, -1).T + 0.5, step) for step in (8, 16, 32)]
    anchors = np.vstack([np.hstack([cells - 3, cells + 3]) * step for cells, step in grids])
    boxes, overlaps, labels = _predictions(random, anchors, images, (640, 640), 80)
    logits = _raised(random.normal(-11, 1.6, (images, 8400, 80)), labels, 20 * overlaps)
    sizes = boxes[..., 2:] - boxes[..., :2]
    rows = np.concatenate([boxes[..., :2] + sizes / 2, sizes, 1 / (1 + np.exp(-logits))], 2)
    return np.ascontiguousarray(rows.transpose(0, 2, 1), "f4")


def oriented_head(images: int) -> np.ndarray:
    """(images, 4 + 15 + 1, 21504): centre, size, probabilities and clockwise radians of an aerial detector.

    Each image has 250 objects, which 16 anchors each see, more or less clearly.
    """
    random, seeing, heads = np.random.default_rng(5), 4000, []
    for image in range(images):
        draw = Generator(image)
        boxes = np.vstack([clustered(draw, seeing, 16), clustered(draw, 21_504 - seeing)])
        logits = random.normal(-11, 1.2, (21_504, 15))
        labels = (boxes[:seeing, :2] // 256).sum(1).astype(int)  # neighbours are of a kind
        logits[np.arange(seeing), labels] = random.normal(-2.5, 2.5, seeing)
        rows = np.hstack([boxes[:, :4], 1 / (1 + np.exp(-logits)), -np.deg2rad(boxes[:, 4:])])
        heads.append(random.permutation(rows).T)
    return np.ascontiguousarray(heads, "f4")


def query_head(images: int, queries: int, columns: int, has_background: bool) -> tuple[np.ndarray, ...]:
    """The normalised centres and sizes and the logits of a DETR, in which a few queries find an object."""
    random, shape = np.random.default_rng(4), (images, queries)
    boxes = np.concatenate([random.uniform(0.1, 0.9, (*shape, 2)), random.uniform(0.02, 0.5, (*shape, 2))], 2)
    finds = random.random(shape) < OBJECTS / queries
    labels = random.integers(columns - has_background, size=shape)
    logits = _raised(random.normal(-6, 1.2, (*shape, columns)), labels, np.where(finds, 8.0, 1.0))
    if has_background:
        logits[..., -1] += np.where(finds, 3, 11)
    return boxes.astype("f4"), logits.astype("f4")


def ssd_head(images: int) -> tuple[np.ndarray, ...]:
    """The inputs of `multibox_detection` for 6,132 anchors and 21 classes, with variances of 0.1."""
    random, few, many = np.random.default_rng(2), (1, 2, 1 / 2), (1, 2, 1 / 2, 3, 1 / 3)
    maps = zip(
        (32, 16, 8, 4, 2, 1),
        (0.1, 0.2, 0.37, 0.54, 0.71, 0.88),
        (few, many, many, many, few, few),
        strict=True,
    )
    priors = [
        samebits.multibox_prior(np.empty((1, 1, n, n)), (size, size * 1.3), ratios)
        for n, size, ratios in maps
    ]
    anchors = np.concatenate(priors, 1)
    boxes, overlaps, labels = _predictions(random, anchors[0], images, (1, 1), 20)
    logits = _raised(random.normal(-7, 1.2, (images, 6132, 20)), labels, 13 * overlaps)
    odds = np.exp(np.pad(logits, ((0, 0), (0, 0), (1, 0)))).transpose(0, 2, 1)
    deltas = _deltas(anchors[0], boxes).reshape(images, -1) / 0.1
    return np.ascontiguousarray(odds / odds.sum(1, keepdims=True), "f4"), deltas.astype("f4"), anchors


def rpn_anchors() -> np.ndarray:
    """Those of `proposal` on a 38 x 50 map with scales of 8, 16 and 32."""
    sides = np.array([[23, 12], [16, 16], [11, 22]])[:, None] * np.array([8, 16, 32])[:, None]
    reaches = (sides.reshape(9, 2) - 1) / 2
    centres = np.indices((38, 50))[::-1].reshape(2, -1).T[:, None] * 16 + 7.5
    return np.concatenate([centres - reaches, centres + reaches], 2).reshape(-1, 4).astype("f4")


def rpn_head(images: int) -> tuple[np.ndarray, ...]:
    """The inputs of `proposal` for images of 608 x 800 pixels."""
    random, anchors = np.random.default_rng(3), rpn_anchors()
    boxes, overlaps, _ = _predictions(random, anchors, images, (800, 608), 1)
    scores = 1 / (1 + np.exp(-random.normal(-6 + 13 * overlaps, 1)))
    rows = (
        np.stack([1 - scores, scores], 2).reshape(images, 38, 50, 9, 2).swapaxes(3, 4),
        _deltas(anchors, boxes),
    )
    maps = [
        np.ascontiguousarray(each.reshape(images, 38, 50, -1).transpose(0, 3, 1, 2), "f4") for each in rows
    ]
    return *maps, np.tile(np.float32([608, 800, 1]), (images, 1))


def ranked_by_object(draw: Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Corners around 100 objects, and scores that are the higher the clearer an object is."""
    objects = np.arange(size) * 100 // size
    corners = np.stack([objects % 10, objects // 10] * 2, 1) * 60 + [0, 0, 50, 50]
    scores = (objects + draw.uniform(0, 1, size)) / 100
    return (corners + draw.uniform(-2, 2, size, 4)).astype("f4"), scores.astype("f4")


def _predictions(
    random: np.random.Generator, anchors: np.ndarray, images: int, extent: tuple[int, int], classes: int
) -> tuple[np.ndarray, ...]:
    """For each anchor of each image: its box, its IoU with the nearest object, and that object's class."""
    centres = random.uniform(0.1, 0.9, (images, OBJECTS, 2))
    reaches = np.exp(random.uniform(-3.6, -1.6, (images, OBJECTS, 1)) + random.normal(0, 0.25, centres.shape))
    objects = np.concatenate([centres - reaches, centres + reaches], 2) * np.tile(extent, 2)
    ious = samebits.box_iou(anchors, objects)
    nearest, overlaps = (np.arange(images)[:, None], ious.argmax(2)), ious.max(2)
    boxes = anchors + np.minimum(2.5 * overlaps, 1)[..., None] * (objects[nearest] - anchors)
    boxes += np.tile(boxes[..., 2:] - boxes[..., :2], 2) * random.normal(0, 0.05, boxes.shape)
    return boxes, overlaps, random.integers(classes, size=(images, OBJECTS))[nearest]


def _raised(logits: np.ndarray, labels: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    return logits + (np.arange(logits.shape[2]) == labels[..., None]) * amounts[..., None]


def _deltas(anchors: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    sides, own = anchors[..., 2:] - anchors[..., :2], boxes[..., 2:] - boxes[..., :2]
    shifts = (boxes[..., :2] + own / 2 - anchors[..., :2] - sides / 2) / sides
    return np.concatenate([shifts, np.log(own / sides)], -1)
