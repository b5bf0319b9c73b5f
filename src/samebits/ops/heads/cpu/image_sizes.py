"""The sizes that boxes are clipped to."""

import numpy as np
from numpy.typing import DTypeLike

from samebits.ops.heads.params import ImageSizes


def size_rows(sizes: ImageSizes, images: int, number: DTypeLike) -> np.ndarray:
    """A row of height and width for each image; zeros if there are no `sizes`."""
    rows = np.zeros((images, 2), number)
    if sizes is not None:
        with np.errstate(all="ignore"):
            rows[:] = sizes
    return rows
