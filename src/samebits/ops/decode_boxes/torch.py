"""`decode_boxes` in `torch.ops.samebits`."""

from typing import Any

from torch import Tensor

from samebits.ops.heads.torch import kernel_with_image_size, traced_with_image_size
from samebits.runtime.bindings import Binding, arithmetic_type, fake_gradient


def _fake(deltas: Tensor, anchors: Tensor, *_: Any) -> Tensor:
    return deltas.new_empty(
        deltas.shape,
        dtype=deltas.dtype if deltas.dtype == anchors.dtype else arithmetic_type(deltas, anchors),
    )


BINDINGS = {
    "decode_boxes": Binding(_fake, traced_with_image_size, kernel_with_image_size, as_given=("image_size",)),
    "decode_boxes_backward": Binding(fake_gradient, kernel=kernel_with_image_size),
}
