"""`detect` on a GPU."""

import numpy as np
import torch

from samebits.ops.detect.cuda.plan import WayBack, plan_for, result_allocators
from samebits.ops.detect.params import DetectParams, Scaling
from samebits.ops.heads.cuda.box_loading import BoxSource, box_source, clipping_of
from samebits.ops.heads.cuda.candidates import new_candidates
from samebits.ops.heads.cuda.selection import select
from samebits.ops.heads.params import ImageSizes

_STAYING = WayBack()
_NORMALISED = 1.0, 1.0


def detect(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    sizes: ImageSizes,
    scaling: Scaling | None,
    params: DetectParams,
) -> tuple[torch.Tensor, ...]:
    shape = scores.shape
    if not shape[0] or not params.selection.limit:
        allocators = result_allocators(params, shape[0], boxes.dtype, scores.dtype)
        return tuple(new(scores).fill_(fill) for new, fill in zip(allocators, (0, 0, -1, -1, 0), strict=True))

    loader = box_source(boxes, params.fmt, sizes, params.first_class)
    originals, way = (boxes, _STAYING) if scaling is None else _way_back(loader, scaling)
    dtypes = boxes.dtype, scores.dtype, loader.sizes.dtype, originals.dtype
    plan = plan_for(params, shape, scores.stride(), loader[2:], way, dtypes)

    candidates = new_candidates(shape[0], plan.capacity, params.scoring.float64, scores)
    lists = candidates.lists
    inputs = scores, plan.new_norms(lists) if plan.new_norms else scores, loader.boxes, loader.sizes
    for launch in plan.collecting:
        launch(lists, *inputs)
    for launch in plan.sorting:
        launch(lists)
    chosen = (
        select(candidates, loader, params.classes, params.selection, params.float64)
        if params.suppresses
        else (lists,)
    )
    result = tuple([new(lists) for new in plan.new_result])  # only now, while the device is busy
    plan.writing(*result, *inputs, originals, *chosen)
    return result


def _way_back(loader: BoxSource, scaling: Scaling) -> tuple[torch.Tensor, WayBack]:
    """With the tensor of original sizes, or a stand-in."""
    sizes = scaling.originals
    if isinstance(sizes, np.ndarray):
        sizes = torch.from_numpy(sizes.astype(np.float64)).to(loader.boxes.device, non_blocking=True)
    originals, form = clipping_of(sizes, loader.boxes)
    if scaling.letterbox is not None:
        return originals, WayBack("letterbox", clipping_of(scaling.letterbox, originals)[1], form)
    size_form = loader.clipping if loader.clipping.clips else clipping_of(_NORMALISED, originals)[1]
    return originals, WayBack("resize", size_form, form)
