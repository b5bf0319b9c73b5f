"""Pools of (N, C, H, W) images, with the arguments of `torch.nn.functional`."""

from collections.abc import Sequence

from samebits.core.arrays import FLOATS, ArrayT, Like
from samebits.core.operands import deliver, receive
from samebits.core.options import flag, integer
from samebits.ops.layers.operands import deliver_layer
from samebits.ops.layers.params import pair
from samebits.ops.pools.params import adaptive_pool, fixed_pool
from samebits.ops.sums.api import totals
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import inner_layer

backend_for = backends_of("samebits.ops.pools")


@inner_layer
def avg_pool2d(
    input: Like[ArrayT],
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> ArrayT:
    """Each row of a window is summed in order, then the rows are, and then that is divided."""
    x, kernel = receive("input", input, FLOATS), pair("kernel_size", kernel_size)
    params = fixed_pool(
        x.data.shape,
        kernel,
        kernel if stride is None else pair("stride", stride),
        pair("padding", padding),
        flag("ceil_mode", ceil_mode),
        flag("count_include_pad", count_include_pad),
        None if divisor_override is None else integer("divisor_override", divisor_override),
    )
    return deliver_layer(backend_for((x,)).average(x.data, params), (x,))


@inner_layer
def adaptive_avg_pool2d(input: Like[ArrayT], output_size: int | Sequence[int]) -> ArrayT:
    """As `avg_pool2d`. To one pixel it is `mean_over`, as PyTorch turns it into `mean`."""
    x, sides = receive("input", input, FLOATS), pair("output_size", output_size)
    params = adaptive_pool(x.data.shape, sides)
    if sides == (1, 1):
        return totals(x, (2, 3), True, "avg")
    return deliver_layer(backend_for((x,)).average(x.data, params), (x,))


@inner_layer
def adaptive_max_pool2d(input: Like[ArrayT], output_size: int | Sequence[int]) -> tuple[ArrayT, ArrayT]:
    """The pixel of each window that ranks first, and its place in its plane. Both are contiguous."""
    x = receive("input", input, FLOATS)
    values, places = backend_for((x,)).greatest(
        x.data, adaptive_pool(x.data.shape, pair("output_size", output_size))
    )
    return deliver_layer(values, (x,)), deliver(places, (x,))
