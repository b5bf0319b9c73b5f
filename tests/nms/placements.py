"""Ways to place float64 boxes that defeat an index which is fitted to their extent or to their sides."""

import numpy as np


def _in_groups(*offsets):
    return lambda boxes: boxes + np.resize(offsets, len(boxes))[:, None]


def _beside(*others):
    return lambda boxes: np.vstack([others, boxes[len(others) :]])


PLACEMENTS = {
    "two groups": _in_groups(0, 4e6),
    "groups a power of two apart": _in_groups(0, 2**22, -(2**40)),
    "groups ever farther": _in_groups(0, 1e5, 1e9, 1e13),
    "two hairlines": _beside([0, 300, 6400, 300.01], [300, 0, 300.01, 6400]),
    "every size": _beside(*([-2 * side, -2 * side, -side, -side] for side in 4.0 ** np.arange(-30, 30))),
    "endless boxes": _beside([-np.inf, 5, np.inf, 6], [5, -np.inf, 6, 0]),
}
