"""Constants that send even small inputs down each of the CPU's ways for large ones."""

_NO_PICKS = {"nms.cpu.engine": {"BUDGET": (0, 0), "BLOCK": 512}}
_SMALL_PARTS = {"nms.cpu.dealing": {"WORDS_PER_THREAD": 50}, "nms.cpu.backend": {"BOXES_PER_THREAD": 20}}


def _rounds(**constants):
    return {**_SMALL_PARTS, "nms.cpu.rounds": {"MIN_BOXES": 2, "SAMPLE": 8, **constants}}


WAYS = {
    "index": _NO_PICKS,
    "tiles": _rounds(PILED=0, TILE=40, LARGEST_TILE=300),
    "sifting": _rounds(PILED=9, BEST=60, SIFTED=100, LARGEST_TILE=0),
    "tree": _rounds(PILED=0, TILE=10**6, LARGEST_TILE=0, MIN_BOXES_IN_TREE=1),
}


def take(tune, way):
    for module, constants in WAYS[way].items():
        tune(module, **constants)
