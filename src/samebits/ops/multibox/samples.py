"""Sample inputs of `multibox_prior` and `multibox_detection`."""

from collections.abc import Iterator

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import FLOAT_TYPES, IOU_THRESHOLDS, Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample, Samples, Zeros
from samebits.ops.heads.samples import SELECTION_SWITCHES, TYPES_AND_SIZES

_PRIOR_OPTIONS = {"sizes": (0.37, 0.9), "ratios": (0.8, 2, 1 / 3), "clip": True, "offsets": (0.3, 0.6)}


def _random_prior(chance: Chance) -> Sample:
    sizes, ratios = (chance.draw.uniform(0.1, 3, chance.size(5)).tolist() for _ in range(2))
    data = chance.tensor(np.zeros((1, 1, chance.size(40), chance.size(40))), "float32")
    return Sample((data,), {"sizes": sizes, "ratios": ratios, "clip": chance.free([False, True])})


def _case(dtype: str, size: int) -> Case:
    def inputs(draw: Generator) -> tuple[np.ndarray, ...]:
        return tuple(draw.spoiled(array, one_in=100) for array in draw.multibox_head(2, 4, size, dtype))

    return Case(f"multibox_detection/{dtype}/{size}", inputs, {"nms_topk": size * 3 // 4}, size > 1000)


def _launches(zeros: Zeros, box_type: str, score_type: str) -> Iterator[Sample]:
    if box_type in FLOATS:
        yield Sample((zeros(score_type, 2, 600, 80).mT, zeros(box_type, 2, 2400), zeros(box_type, 1, 600, 4)))


def _random(chance: Chance) -> Sample:
    dtype, free = chance.fixed(FLOAT_TYPES), chance.free
    arrays = chance.draw.multibox_head(chance.size(4), chance.size(21, 3), chance.size(2000), "f8")
    options = {
        "force_suppress": chance.fixed([False, True]),
        "clip": free([False, True]),
        "threshold": free([-2, 0.01, 0.5]),
        "nms_threshold": free(IOU_THRESHOLDS),
        "nms_topk": free([-1, chance.size(400)]),
    }
    return Sample(tuple(chance.tensor(each, dtype) for each in arrays), options)


MULTIBOX_PRIOR = Samples(
    cases=[Case("multibox_prior/float32", lambda _: (np.empty((1, 1, 7, 13), "f4"),), _PRIOR_OPTIONS)],
    ordinary=lambda: [Sample((np.zeros((2, 3, 10, 12), "f4"), (0.3, 0.5), (1, 2)))],
    audit=lambda: [Sample((np.zeros((1, 1, 7, 13), "f4"), (0.37, 0.9), (0.8, 2.0)), name="one map")],
    launches=lambda zeros, dtype, _: [Sample((zeros(dtype, 1, 1, 7, 13),))],
    random=_random_prior,
)
MULTIBOX_DETECTION = Samples(
    cases=[_case(*each) for each in TYPES_AND_SIZES],
    ordinary=lambda: [Sample(Generator(1).multibox_head(2, 3, 40), {"nms_topk": 20})],
    audit=lambda: [Sample(Generator(1).multibox_head(2, 4, 200), name="tied scores")],
    launches=_launches,
    random=_random,
    switches=[*SELECTION_SWITCHES, {"multibox.cpu.backend": {"SCORES_PER_THREAD": 1}}],
)
