"""The usual call of `nms` or `batched_nms` on a GPU, whose time is mostly the host's.

Options are checked and kernels found once for each set of types and options, whatever the number of boxes. A
call that is unusual in any way, or wrong, is left to the public function.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from samebits.core.gpus import require_usable
from samebits.ops.nms.cuda import backend, ranking, suppression
from samebits.ops.nms.cuda.box_table import words_for
from samebits.ops.nms.params import MAX_BOXES, checked_options
from samebits.runtime.cuda import driver
from samebits.runtime.cuda.memory import mailbox
from samebits.runtime.cuda.results import empty_here
from samebits.runtime.cuda.scalars import to_bits

_FLOATS = {torch.float16: "float16", torch.bfloat16: "bfloat16", torch.float32: "float32"}
_LABELS = None, torch.int64, torch.int32, *_FLOATS
_OPTIONS = frozenset({"score_threshold", "max_output", "metric"})
_PLAIN = frozenset({int, float, str, type(None)})


def nms(args: tuple[Any, ...], options: dict[str, Any]) -> torch.Tensor | None:
    return _select(args[0], args[1], None, args[2], options) if len(args) == 3 else None


def batched_nms(args: tuple[Any, ...], options: dict[str, Any]) -> torch.Tensor | None:
    if len(args) != 4 or type(args[2]) is not torch.Tensor:
        return None
    return _select(args[0], args[1], args[2], args[3], options)


def _select(boxes: Any, scores: Any, labels: Any, threshold: Any, options: dict[str, Any]) -> Any:
    if type(scores) is not torch.Tensor or type(threshold) is not float:
        return None
    if options and not (_OPTIONS.issuperset(options) and _PLAIN.issuperset(map(type, options.values()))):
        return None
    try:
        device = boxes.get_device()
        (size, columns), strides, (score_stride,) = boxes.shape, boxes.stride(), scores.stride()
        box_address, score_address = boxes.data_ptr(), scores.data_ptr()
        label_type, label_address, label_stride = None, score_address, 0  # then never read
        if labels is not None:
            label_type, label_address, (label_stride,) = labels.dtype, labels.data_ptr(), labels.stride()
            if labels.device != boxes.device or labels.numel() != size or labels.is_neg():
                return None
    except (RuntimeError, ValueError):  # no memory, no strides, or other dimensions
        return None
    if not (
        columns == 4
        and 0 < size == scores.numel() <= MAX_BOXES
        and box_address
        and score_address
        and label_address
        and scores.is_cuda
        and 0 <= device == scores.get_device() == driver.current_device()
        and not (boxes.is_neg() or scores.is_neg())
    ):
        return None
    run = _plan(device, boxes.dtype, scores.dtype, label_type, threshold, **options)
    if run is None:
        return None
    addresses = box_address, label_address, score_address
    return run(boxes, scores, labels, size, addresses, (*strides, label_stride, score_stride))


@functools.lru_cache(maxsize=256, typed=True)
def _plan(
    device: int,
    box_type: torch.dtype,
    score_type: torch.dtype,
    label_type: torch.dtype | None,
    threshold: float,
    score_threshold: Any = None,
    max_output: Any = None,
    metric: Any = "iou",
) -> Callable[..., torch.Tensor] | None:
    if box_type not in _FLOATS or score_type not in _FLOATS or label_type not in _LABELS:
        return None
    try:
        options = threshold, score_threshold, max_output, metric
        test, passing, most = checked_options(*options, False, _FLOATS[score_type])
    except (TypeError, ValueError):
        return None
    if not most:
        return None
    require_usable(torch.device("cuda", device))
    labelled, int64, block = label_type is not None, torch.int64, ranking.COUNTING_BLOCK
    rank = ranking.rank_by_counting.loaded(
        ranking.COUNTING_WARPS,
        (int64, box_type, label_type or score_type, score_type),
        (0, passing, (0, 0), 0, 0),
        (False, labelled, block, ranking.COUNTING_CHUNK),
    )
    constants = False, labelled, test.metric, 0, False, *suppression.stretch_for(False)
    suppress = suppression.suppress_parts.loaded(
        suppression.WARPS, (int64,) * 3, (0,) * 6, constants, suppression.REGISTERS
    )
    settled = suppression.MAX_SPLIT_PROGRAMS, *to_bits(test.threshold)
    max_size = min(ranking.MAX_BOXES_COUNTED, backend.MAX_BOXES_WITHOUT_TREE)
    if labelled:
        max_size = min(max_size, backend.MAX_LABELLED_BOXES_IN_ONE_SEGMENT)

    def run(boxes: Any, scores: Any, labels: Any, size: int, addresses: Any, strides: Any) -> torch.Tensor:
        limit = size if size < most else most
        if size > max_size:
            return backend.nms(boxes, scores, labels, False, test, passing, limit)
        table = empty_here((words_for(1, size, False, labelled, 0),), (1,), int64)
        words = table.data_ptr()
        rank((-(-size // block), 1), [words, *addresses, size, *passing, *strides])
        kept, count = empty_here((limit,), (1,), int64), mailbox(device)
        grid = suppression.programs_for(size, 1), 1
        suppress(grid, [words, kept.data_ptr(), 0, size, size, limit, count.address, *settled])
        return kept.resize_(count.collect(device))

    return run
