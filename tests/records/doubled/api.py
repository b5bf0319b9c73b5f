"""The public function."""

from types import SimpleNamespace

from samebits.ops.doubled import gradient
from samebits.ops.doubled.params import MAX_VALUES

from samebits.core.arrays import FLOATS, ArrayT, Like
from samebits.core.operands import deliver, receive, tracks_gradient
from samebits.runtime.backends import backends_of
from samebits.runtime.entry import operator

backend_for = backends_of("samebits.ops.doubled")


@operator
def doubled(values: Like[ArrayT]) -> ArrayT:
    """Twice each of a row of floats."""
    operands = (receive("values", values, FLOATS),)
    data = operands[0].data
    if data.ndim != 1 or not 0 < len(data) <= MAX_VALUES:
        raise ValueError(f"values must be a row of 1 to {MAX_VALUES:,}, got shape {tuple(data.shape)}")

    def compute():
        return deliver(backend_for(operands).doubled(data), operands, operands[0].dtype)

    if tracks_gradient((values,)):
        from samebits.runtime.autograd import differentiable

        return differentiable(gradient.DOUBLED, SimpleNamespace(doubled=doubled), compute, values=values)
    return compute()
