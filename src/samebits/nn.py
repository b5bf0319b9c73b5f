"""Layers with the arguments of `torch.nn.functional`, and the same bits on CPU and GPU.

`interpolate` and `grid_sample` have gradients. The others are forward only.
"""

from samebits.runtime import entry as _entry

# One line for each family. The last has those with only inner layers.
# isort: off
from samebits.ops.products import (
    conv2d as conv2d,
    conv_transpose2d as conv_transpose2d,
    linear as linear,
    matmul as matmul,
    scaled_dot_product_attention as scaled_dot_product_attention,
)
from samebits.ops.rows import (
    softmax as softmax,
    layer_norm as layer_norm,
    group_norm as group_norm,
    batch_norm as batch_norm,
)
from samebits.ops.sampling import interpolate as interpolate, grid_sample as grid_sample
from samebits.ops import functions as _functions, sums as _sums, pools as _pools, ordering as _ordering  # noqa: F401
# isort: on

__all__ = [name for name in _entry.PUBLIC if name in _entry.LAYERS]
