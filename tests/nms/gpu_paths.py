"""Tuning constants that send a small input down each of the GPU's paths."""

from tests.devices import GPU

IN_SEGMENTS = {
    "nms.cuda.backend": {"MAX_LABELLED_BOXES_IN_ONE_SEGMENT": 0},
    "nms.cuda.label_segments": {"BLOCK": 64, "BUCKET_BITS": 1},
}
THROUGH_THE_TREE = {
    "nms.cuda.backend": {"MAX_BOXES_WITHOUT_TREE": 1, "MAX_OUTPUT_WITHOUT_TREE": 0},
    "nms.cuda.pruning": {"SEARCHING_BLOCK": 32 if GPU.is_real else 512},
}
PATHS = {
    "counting in chunks": {"nms.cuda.ranking": {"COUNTING_CHUNK": 64}},
    "merging": {
        "nms.cuda.ranking": {"MAX_BOXES_COUNTED": 0},
        "nms.cuda.sorting": {"SHORTEST_RUN": 32, "LONGEST_RUN": 32, "FAN_IN": 4, "RUNS_AT_ONCE": 2},
    },
    "sorting": {"nms.cuda.ranking": {"MAX_BOXES_COUNTED": 0}, "nms.cuda.sorting": {"MAX_KEYS_MERGED": 0}},
    "whole tiles": {"nms.cuda.suppression": {"MAX_SPLIT_PROGRAMS": 0}},
    "split tiles": {"nms.cuda.suppression": {"WARPS": 1, "MAX_SPLIT_PROGRAMS": 22}},
    "many stretches": {"nms.cuda.suppression": {"WARPS": 1, "SUPPRESSORS_PER_THREAD": 2, "MAX_PROGRAMS": 1}},
    "labels in segments": IN_SEGMENTS,
    "one round in the tree": THROUGH_THE_TREE,
}
