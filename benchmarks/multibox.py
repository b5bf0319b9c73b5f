"""The rows for `multibox_detection`."""

from collections.abc import Iterator
from pathlib import Path

import samebits
from benchmarks import head_inputs, head_loops
from benchmarks.case import Call, Case, Goals, placed
from benchmarks.heads import GOALS, differences_in


def cases(_workloads: Path | None) -> Iterator[Case]:
    yield _case("SSD, best 400", 400, GOALS)
    yield _case("SSD, no top-k", 6132, {})


def _case(name: str, top_k: int, goals: Goals) -> Case:
    def prepare(library: str, device: str | None) -> Call:
        arrays = placed(device, *head_inputs.ssd_head(8))
        if library != "samebits":
            return lambda: head_loops.ssd_loop(*arrays, top_k)
        return lambda: samebits.multibox_detection(*arrays, variances=(0.1, 0.1, 0.1, 0.1), nms_topk=top_k)

    differences = differences_in(lambda result: [rows[rows[:, 0] >= 0, 1] for rows in result])
    sizes = [8, 6132, 21]
    return Case(
        "multibox_detection", name, sizes, prepare, goals, equals_torchvision=False, differences=differences
    )
