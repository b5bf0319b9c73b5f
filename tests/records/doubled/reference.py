"""`doubled` by the book."""

import numpy as np


def doubled(values):
    return np.where(np.isnan(values), np.nan, 2 * values).astype(values.dtype)
