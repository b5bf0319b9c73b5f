"""What the heads' sample inputs share."""

import itertools

from samebits.core.samples import Switch
from samebits.ops.nms.samples import ENGINE_SWITCHES

TYPES_AND_SIZES = list(itertools.product(("float32", "float64"), (100, 5000)))
SELECTION_SWITCHES: list[Switch] = [
    *ENGINE_SWITCHES,
    {"heads.cuda.selection": {"FAN_IN": 8, "FIRST_RUN": 64, "MAX_ENTRIES_AT_ONCE": 512}},
    {"heads.cuda.selection": {"MAX_ENTRIES_COUNTED": 0}},
]
