"""Seeded random calls of each layer, from the records."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map

from samebits.core.chance import Chance
from samebits.ops.registry import RECORDS
from samebits.runtime.entry import LAYERS

NAMES = [name for name in RECORDS if name in LAYERS]
each_layer = pytest.mark.parametrize("name", NAMES)


def random_call(name, episode, max_size=12):
    """Inputs as CPU tensors, and options."""
    with np.errstate(all="ignore"):
        return RECORDS[name].samples.random(Chance(episode, 0, max_size))[:2]


def on_tensors(change, values):
    return tree_map(lambda each: change(each) if torch.is_tensor(each) else each, values)


def cast(values, dtype):
    return on_tensors(lambda each: each.to(dtype) if each.is_floating_point() else each, values)


def tamed(values, dtype):
    """Finite, and of a usual size."""
    return cast(
        on_tensors(lambda x: x.nan_to_num().clamp(-9, 9) if x.is_floating_point() else x, values), dtype
    )


def results(name, inputs, options):
    return tuple(tree_leaves(RECORDS[name].function(*inputs, **options)))


def refuses(device, error, message, operator, *arguments, **options):
    with pytest.raises(error, match=message):
        device.call(operator, *arguments, **options)


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)
