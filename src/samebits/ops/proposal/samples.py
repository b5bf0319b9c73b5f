"""Sample inputs of `proposal`."""

import math
from collections.abc import Iterator

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, IOU_THRESHOLDS, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.heads.samples import SELECTION_SWITCHES, TYPES_AND_SIZES


def _case(dtype: str, size: int) -> Case:
    def inputs(draw: Generator) -> tuple[np.ndarray, ...]:
        *maps, infos = draw.proposal_head(2, 6, math.isqrt(size // 6), math.isqrt(size // 6) + 2, dtype)
        return *(draw.spoiled(array, one_in=100) for array in maps), infos

    options = {
        "rpn_pre_nms_top_n": size * 3 // 4,
        "rpn_post_nms_top_n": size // 2,
        "scales": (1, 2.5),
        "output_score": True,
        "threshold": 0.4,
    }
    return Case(f"proposal/{dtype}/{size}", inputs, options, size > 1000)


def _ordinary() -> Iterator[Sample]:
    draw, options = Generator(1), {"scales": (1, 2.5), "rpn_post_nms_top_n": 10}
    yield Sample(draw.proposal_head(2, 6, 4, 5), options)
    yield Sample(draw.proposal_head(2, 6, 4, 5), options | {"output_score": True}, "scores")


def _launches(zeros: Zeros, box_type: str, score_type: str) -> Iterator[Sample]:
    if box_type in FLOATS:
        yield Sample(
            (zeros(score_type, 2, 24, 40, 50), zeros(box_type, 2, 48, 40, 50), zeros(box_type, 2, 3))
        )


def _random(chance: Chance) -> Sample:
    dtype, free = chance.fixed(FLOAT_TYPES), chance.free
    arrays = chance.draw.proposal_head(chance.size(3), 6, chance.size(24), chance.size(24), "f8")
    options = {
        "rpn_pre_nms_top_n": free([-1, chance.size(6000)]),
        "rpn_post_nms_top_n": chance.size(300),
        "threshold": free([*IOU_THRESHOLDS, -0.5]),
        "rpn_min_size": free([0, 16]),
        "iou_loss": free([False, True]),
        "scales": (2, 8),
        "output_score": True,
    }
    return Sample(tuple(chance.tensor(each, dtype) for each in arrays), options)


PROPOSAL = Samples(
    cases=[_case(*each) for each in TYPES_AND_SIZES],
    ordinary=_ordinary,
    audit=lambda: [Sample(Generator(1).proposal_head(1, 12, 6, 8), name="tied scores")],
    launches=_launches,
    random=_random,
    switches=[*SELECTION_SWITCHES, {"proposal.cpu.backend": {"ANCHORS_PER_THREAD": 1}}],
)
