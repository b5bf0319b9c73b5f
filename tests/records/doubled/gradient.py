"""`doubled` is its own gradient."""

from samebits.core.gradient import Gradient

DOUBLED = Gradient(("values",), lambda ops, _wanted, grad, values: [ops.doubled(grad)], linear=True)
