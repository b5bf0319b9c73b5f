"""A table of the regions' frames and axes. A sine costs too much for each thread to work it out again."""

import torch
import triton
import triton.language as tl

from samebits.core.planning import planned
from samebits.ops.roi_align import formulas as upright
from samebits.ops.roi_align.cuda.regions import sampling_of
from samebits.ops.roi_align_rotated import formulas
from samebits.ops.roi_align_rotated.params import RoiAlignParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import read_coordinates, read_number
from samebits.runtime.cuda.launch import Kernel, Launch, blocks
from samebits.runtime.cuda.results import Allocator, allocator
from samebits.runtime.cuda.scalars import from_bits_like

FIELDS = tl.constexpr(11)  # the image or -1, the frame, and the two axes, all in the type of the arithmetic
REGIONS = 32

_image_of = compiled(upright.image_of)
_make_frame, _make_axis, _spans_of = map(
    compiled, (formulas.make_frame, formulas.make_axis, formulas.spans_of)
)


def describe(boxes: torch.Tensor, images: int, params: RoiAlignParams) -> torch.Tensor:
    new_table, fill = _describing(boxes.shape[0], boxes.stride(), boxes.dtype, images, params)
    fill(table := new_table(boxes), boxes)
    return table


@planned
def _describing(
    regions: int, strides: tuple[int, ...], _dtype: torch.dtype, images: int, params: RoiAlignParams
) -> tuple[Allocator, Launch]:
    sampling = sampling_of(6, strides, (images, 1, 1), params.levels[0], params)
    fill = Launch(_describe, (blocks(regions, REGIONS), 1), 1, (sampling, regions), (params.float64, REGIONS))
    return allocator((regions, FIELDS.value), torch.float64 if params.float64 else torch.float32), fill


@Kernel
def _describe(
    table: tl.tensor,
    boxes: tl.tensor,
    sampling: tl.tuple,
    regions: tl.tensor,
    FLOAT64: tl.constexpr,
    REGIONS: tl.constexpr,
) -> None:
    rows = tl.program_id(0).to(tl.int64) * REGIONS + tl.arange(0, REGIONS)
    mask, box_stride, stride = rows < regions, sampling.box_stride, sampling.coordinate_stride
    x, y, width, height = read_coordinates(boxes + stride, rows, box_stride, stride, mask, FLOAT64)
    index = read_number(boxes + rows * box_stride, mask).to(x.dtype)
    degrees = read_number(boxes + rows * box_stride + 5 * stride, mask).to(x.dtype)
    scale, aligned = from_bits_like(sampling.scale, x), sampling.aligned.to(tl.int32)
    ratio = sampling.ratio.to(tl.int32)
    exists, image = _image_of(index, sampling.images.to(tl.int32))
    usable, frame = _make_frame(x, y, degrees, scale, aligned)
    usable_y, down = _make_axis(height, scale, aligned, sampling.bins_y.to(tl.int32), ratio)
    usable_x, across = _make_axis(width, scale, aligned, sampling.bins_x.to(tl.int32), ratio)
    fields = (tl.where(exists & usable & usable_y & usable_x, image, -1),) + frame + down + across  # noqa: RUF005
    for field in tl.static_range(FIELDS):
        tl.store(table + rows * FIELDS + field, fields[field].to(x.dtype), mask)


@triton.jit
def read_region(table: tl.tensor, rows: tl.tensor, mask: tl.tensor, ratio: tl.tensor) -> tl.tuple:
    """Whether a region is good, its image, its two axes and its frame."""
    own = table + rows.to(tl.int64) * FIELDS
    image = tl.load(own, mask, -1.0).to(tl.int32)
    values: tl.tuple = ()
    for field in tl.static_range(1, FIELDS):
        values += (tl.load(own + field, mask, 1.0),)
    # The table has a fixed ratio too, but the compiler may know this one.
    down = values[4], values[5], tl.where(ratio > 0, ratio, values[6].to(tl.int32))
    across = values[7], values[8], tl.where(ratio > 0, ratio, values[9].to(tl.int32))
    return image >= 0, tl.maximum(image, 0), down, across, (values[0], values[1], values[2], values[3])


@triton.jit
def spans_of(frame: tl.tuple, sampling: tl.tuple) -> tl.tuple:
    return _spans_of(frame, sampling.height.to(tl.int32), sampling.width.to(tl.int32))
