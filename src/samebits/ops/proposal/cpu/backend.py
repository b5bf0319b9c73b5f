"""`proposal` on the CPU. Threads take whole images, each in one kernel."""

from typing import Any

import numpy as np

from samebits.ops.heads.cpu.selection import Rules, rules_of, select
from samebits.ops.nms.params import EVERY_KEY
from samebits.ops.proposal import formulas
from samebits.ops.proposal.params import ProposalParams
from samebits.runtime.cpu import memory, simd, threads
from samebits.runtime.cpu.formulas import compiled
from samebits.runtime.cpu.jit import inlined, kernel, plain
from samebits.runtime.cpu.simd import EXP_WIDTH

ANCHORS_PER_THREAD = 10_000

_EVERY_KEY = tuple(EVERY_KEY)
_decode_proposal, _screen_proposal = map(compiled, (formulas.decode_proposal, formulas.screen_proposal))


def proposal(
    scores: np.ndarray,
    deltas: np.ndarray,
    infos: np.ndarray,
    reaches: tuple[tuple[float, float], ...],
    params: ProposalParams,
) -> tuple[np.ndarray, np.ndarray]:
    number, (images, _, height, width) = np.float64 if params.float64 else np.float32, scores.shape
    regions, best = np.empty((images, params.slots, 5), number), np.empty((images, params.slots), number)
    with np.errstate(all="ignore"):
        infos = np.array(infos, number, order="C")
    cells: np.ndarray = np.indices((height, width), number).reshape(2, -1)
    options = (
        params.stride,
        params.min_size,
        params.by_corner,
        params.selection.top_k,
        rules_of(params.selection, 1, params.float64),
    )

    def propose_between(start: int, stop: int) -> None:
        maps = [
            plain(each[start:stop], number).reshape(stop - start, -1, height * width)
            for each in (scores, deltas)
        ]
        _propose(start, maps[0], maps[1], infos, np.array(reaches, number), cells, *options, regions, best)

    if regions.size:
        threads.parallel_for(
            propose_between, images, 1 + ANCHORS_PER_THREAD // (height * width * len(reaches))
        )
    return regions.reshape(-1, 5), best.reshape(-1, 1)


@kernel
def _propose(
    start: int,
    scores: np.ndarray,
    deltas: np.ndarray,
    infos: np.ndarray,
    reaches: np.ndarray,
    cells: np.ndarray,
    stride: int,
    min_size: float,
    by_corner: bool,
    top_k: int,
    rules: Rules,
    regions: np.ndarray,
    best: np.ndarray,
) -> None:
    """`scores` and `deltas` begin at image `start`. `cells` has each cell's row, then each one's column."""
    count = len(reaches) * cells.shape[1]
    corners, screened = np.empty((count, 4), best.dtype), np.empty(count, best.dtype)
    no_labels = np.empty(0, np.int32)
    for image in range(start, start + len(scores)):
        size, scale = (infos[image, 1], infos[image, 0]), infos[image, 2]
        options = simd.convert(stride, scale), size, simd.convert(min_size, scale) * scale, by_corner
        _decode(scores[image - start], deltas[image - start], reaches, cells, options, corners, screened)
        kept = select(corners, screened, no_labels, _EVERY_KEY, top_k, rules)
        for slot in range(regions.shape[1]):
            row = kept[slot % len(kept)]
            regions[image, slot, 0], best[image, slot] = image, simd.one_nan(screened[row])
            for corner in range(4):
                regions[image, slot, 1 + corner] = simd.one_nan(corners[row, corner])


@inlined
def _read(maps: np.ndarray, channel: int, place: Any) -> Any:
    lanes, cell, spacing = place
    address = np.intp(maps.ctypes.data) + channel * maps.strides[0] + cell * maps.itemsize
    return memory.read_spaced(lanes, address, spacing * maps.itemsize)


@inlined
def _decode(
    scores: np.ndarray,
    deltas: np.ndarray,
    reaches: np.ndarray,
    cells: np.ndarray,
    options: Any,
    corners: np.ndarray,
    screened: np.ndarray,
) -> None:
    """Lanes run over cells. Candidates go by cell, then by anchor."""
    (stride, image, min_side, by_corner), per_cell, count = options, len(reaches), cells.shape[1]
    lanes, (width, spacing) = memory.zeros(stride, EXP_WIDTH), memory.lanes_for(count, EXP_WIDTH)
    for group in range(0, count, width):
        place = lanes, min(group, count - width), spacing
        cell = _read(cells, 1, place), _read(cells, 0, place)
        for anchor in range(per_cell):
            moves = _read(deltas, 4 * anchor, place), _read(deltas, 4 * anchor + 2, place)
            x = _decode_proposal(cell[0], stride, reaches[anchor, 0], moves, by_corner, image[0])
            moves = _read(deltas, 4 * anchor + 1, place), _read(deltas, 4 * anchor + 3, place)
            y = _decode_proposal(cell[1], stride, reaches[anchor, 1], moves, by_corner, image[1])
            found = _screen_proposal(
                x, y, _read(scores, per_cell + anchor, place), cell, stride, image, min_side
            )
            offset, pitch = (
                (place[1] * per_cell + anchor) * cells.itemsize,
                spacing * per_cell * cells.itemsize,
            )
            box = np.intp(corners.ctypes.data) + 4 * offset
            for corner in range(4):
                memory.write_spaced(box + corner * cells.itemsize, 4 * pitch, found[corner])
            memory.write_spaced(np.intp(screened.ctypes.data) + offset, pitch, found[4])
