"""Runs small detectors on many image sizes, as in an evaluation, and prints what was captured as JSON."""

import json
import sys

import torch

import samebits
from benchmarks.detector_models import DETECTORS
from benchmarks.detector_weights import images
from tests.compiled.calls import in_mode, log
from tests.mode.results import digest

SIZES = [
    (3, 4),
    (4, 5),
    (5, 3),
    (3, 6),
    (6, 4),
    (3, 5),
    (5, 5),
    (7, 3),
    (4, 3),
    (3, 7),
    (5, 4),
    (6, 6),
    (4, 7),
    (8, 3),
]
SETTLING = 7  # sizes, in which Dynamo finds out what varies


def findings(name, device):
    model, differing = DETECTORS[name].model(True).to(device), []
    fast, odd = samebits.torch.compile(model), "YOLO11" not in name and "RT" not in name
    with log() as lines:
        for place, (rows, columns) in enumerate(SIZES * 3):
            if place == SETTLING:
                early, lines[:] = list(lines), []
            image = images(1, 32 * rows + odd * rows, 32 * columns + odd * columns).to(device).roll(place, 3)
            if digest(fast(image)) != digest(in_mode(model, image)):
                differing.append(place)
    return {"differing": differing, "early": early, "late": lines}


if __name__ == "__main__":
    print(json.dumps(findings(sys.argv[1], "cuda" if torch.cuda.is_available() else "cpu")))
