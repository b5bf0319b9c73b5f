"""Runs one compiled detector, on a GPU if there is one, and prints its digests as JSON.

This is a program of its own, since importing Ultralytics changes settings of the process.
"""

import itertools
import json
import sys

import torch

import samebits
from benchmarks.detector_models import DETECTORS
from tests.compiled.calls import log
from tests.mode.detectors import TRAINED, model_and_images
from tests.mode.results import digest


def findings(name, is_small, batches, device):
    """Step by step, while recording, and twice from the recording, with the images in turn."""
    if name == TRAINED:
        model, images = (each.to(device) for each in model_and_images(name, is_small))
    else:
        model, images = (
            DETECTORS[name].model(is_small, device),
            DETECTORS[name].images(is_small, 2).to(device),
        )
    fast, digests = samebits.torch.compile(model), {}
    with log() as lines:
        for size, turn in itertools.product(batches, range(4)):
            order = ([1, 0] if turn % 2 == 0 else [0, 1])[-size:]
            found = dict(zip(order, map(digest, fast(images[order])), strict=True))
            if 1 in found:
                digests[f"batch {size}, call {turn}"] = [found[image] for image in sorted(found)]
    captures = [each for own in fast._captures._by_module.values() for each in own.values() if each.loaded]
    unrecorded = [
        each.name
        for each in captures
        if not any(
            size.replay and size.replay.is_valid
            for loaded in each.loaded.values()
            for size in loaded._sizes.values()
        )
    ]
    return {"digests": digests, "captures": lines, "unrecorded": unrecorded}


if __name__ == "__main__":
    name, size, *batches = sys.argv[1:]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(json.dumps(findings(name, size == "small", list(map(int, batches)), device)))
