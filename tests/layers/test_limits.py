"""Past a limit, a layer refuses before it allocates or computes."""

import pytest
import torch

from samebits.ops.registry import RECORDS
from samebits.runtime.entry import LAYERS

SIDE, LONG, VAST = 2**18, 2**32, 2**36
IMAGE, HEAD = (1, 1, 4, 4), (1, 4, 16)
# A layer, the shapes of its arrays, and its other arguments.
CALLS = [
    ("conv2d", [(2**24, 1, 64, 64), IMAGE], []),
    ("conv2d", [(1, 1, 2**12, 2**12), (2**12, 1, 1, 1)], []),
    ("conv_transpose2d", [(1, 1, 2**14, 2**14), IMAGE], [None, 32]),
    ("linear", [(SIDE, 1), (SIDE, 1)], []),
    ("linear", [(1, LONG), (1, LONG)], []),
    ("matmul", [(SIDE, 1), (1, SIDE)], []),
    ("scaled_dot_product_attention", [(1, LONG, 16), HEAD, (1, 4, 1)], []),
    ("scaled_dot_product_attention", [(1, SIDE, 16), HEAD, (1, 4, SIDE)], []),
    ("scaled_dot_product_attention", [(1, SIDE, 1)] * 3, []),
    ("softmax", [(LONG,)], [0]),
    ("layer_norm", [(LONG, 16)], [(16,)]),
    ("group_norm", [(LONG, 16)], [2]),
    ("batch_norm", [(LONG, 16), (16,), (16,)], []),
    ("interpolate", [IMAGE], [SIDE]),
    ("interpolate", [IMAGE], [(1, 2**23)]),
    ("interpolate_backward", [IMAGE], [(SIDE, SIDE), (4, 4)]),
    ("grid_sample", [(1, 2**10, 4, 4), (1, 2**13, 2**13, 2)], []),
    ("grid_sample_backward", [(1, 1, 2**16, 2**16), IMAGE, (1, 2**16, 2**16, 2)], []),
    ("elementwise", [(VAST,)], ["silu"]),
    ("pairwise", [(SIDE, 1), (SIDE,)], ["pow"]),
    ("sum_over", [(VAST,)], []),
    ("mean_over", [(VAST,)], []),
    ("cumsum", [(VAST,)], [0]),
    ("avg_pool2d", [(1, 1, SIDE, SIDE)], [2]),
    ("adaptive_avg_pool2d", [IMAGE], [SIDE]),
    ("adaptive_max_pool2d", [IMAGE], [SIDE]),
    ("topk", [(LONG,)], [1]),
    ("sort", [(LONG, 16)], []),
]


def test_every_layer_has_such_a_call():
    assert {name for name, *_ in CALLS} == LAYERS


@pytest.mark.parametrize(("name", "shapes", "others"), CALLS)
def test_the_error_names_the_limit(real_device, name, shapes, others):
    arrays = [torch.ones(1, device=real_device).expand(shape) for shape in shapes]
    with pytest.raises(ValueError, match=r"(at most|from 1 to) \d{1,3}(,\d{3})+"):
        RECORDS[name].function(*arrays, *others)
