"""The sums in `torch.ops.samebits`."""

import torch

from samebits.ops.layers.torch import shaped_as, shaped_as_input
from samebits.runtime.bindings import Binding

BINDINGS = {
    "sum_over": Binding(shaped_as(torch.sum)),
    "mean_over": Binding(shaped_as(torch.sum)),
    "cumsum": Binding(shaped_as_input),
}
