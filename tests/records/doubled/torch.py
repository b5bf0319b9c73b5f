"""`doubled` in `torch.ops.samebits`."""

from samebits.runtime.bindings import Binding

BINDINGS = {"doubled": Binding(lambda values: values.new_empty(values.shape))}
