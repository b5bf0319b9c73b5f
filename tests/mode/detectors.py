"""Runs whole detectors in the mode in many ways, and prints each way's digests as JSON.

This is a program of its own, since importing Ultralytics changes settings of the process.
"""

import argparse
import contextlib
import copy
import itertools
import json

import numpy as np
import torch
from PIL import Image

import samebits
from benchmarks.detector_models import DETECTORS, trained_detr
from samebits.check.matching import Rows, partners
from samebits.cli.demo import EXAMPLE
from samebits.torch import reproducible
from tests.mode.results import digest

TRAINED = "trained DETR"
GRAD_MODES = {
    "no_grad": torch.no_grad,
    "inference_mode": torch.inference_mode,
    "grad": contextlib.nullcontext,
}
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
# Of batch size, threads, grad mode and layout. The few have each value once.
EVERY_WAY = list(itertools.product((2, 1), (1, 4), GRAD_MODES, LAYOUTS))
FEW_WAYS = [
    (2, 4, "no_grad", "contiguous"),
    (1, 1, "inference_mode", "channels_last"),
    (1, 4, "grad", "contiguous"),
]


def model_and_images(name, is_small):
    if name != TRAINED:
        return DETECTORS[name].model(is_small), DETECTORS[name].images(is_small, 2)
    with Image.open(EXAMPLE.with_suffix(".jpg")) as photo:
        pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)
    with reproducible():
        return trained_detr(), torch.nn.functional.interpolate(
            torch.stack([pixels, pixels.flip(2)]) / 255, (800, 1066), mode="bilinear"
        ).contiguous()


def digests(model, images, size, threads, grad_mode, layout):
    """Alone, it is the last image that runs, whose place in the batch is not the first."""
    samebits.set_num_threads(threads)
    torch.set_num_threads(threads)
    model.to(memory_format=LAYOUTS[layout])
    with GRAD_MODES[grad_mode](), reproducible():
        return [digest(each) for each in model(images[-size:].contiguous(memory_format=LAYOUTS[layout]))]


def beside_pytorch(model, images):
    """PyTorch goes first, so whatever the model keeps from that call must not reach the mode."""
    with torch.no_grad():
        (plain,) = model(images[:1])
        with reproducible():
            (ours,) = model(images[:1])
    a, b = (
        Rows(*(each[name].numpy() for name in ("boxes", "scores", "labels")), np.zeros(len(each["boxes"])))
        for each in (plain, ours)
    )
    in_b = partners(a, b)
    is_same = (in_b >= 0) & (a.labels == b.labels[in_b])
    return {
        "detections": len(b.scores),
        "distinct_scores": len(np.unique(b.scores)),
        "labels": len(np.unique(b.labels)),
        "partnered": int(is_same.sum()),
        "largest_shift": float(np.abs(a.boxes - b.boxes[in_b])[is_same].max()),
        "largest_score_gap": float(np.abs(a.scores - b.scores[in_b])[is_same].max()),
        "confident": [sorted(each.labels[each.scores > 0.9].tolist()) for each in (a, b)],
    }


def findings(name, is_small, ways_by_device):
    model, images = model_and_images(name, is_small)
    copies = {
        device: copy.deepcopy(model).to(device) if device != "cpu" else model for device in ways_by_device
    }
    found = {"beside PyTorch": beside_pytorch(model, images), "digests": {}}
    for device, ways in ways_by_device.items():
        for way in ways:
            found["digests"][f"{device} {way}"] = digests(copies[device], images.to(device), *way)
    return found


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="+")
    parser.add_argument("--full-size", action="store_true")
    parser.add_argument("--every-way", action="store_true", help="on the CPU too")
    options = parser.parse_args()
    ways = {"cuda": [way for way in EVERY_WAY if way[1] == 4]} if torch.cuda.is_available() else {}
    ways["cpu"] = EVERY_WAY if options.every_way else FEW_WAYS
    print(json.dumps({name: findings(name, not options.full_size, ways) for name in options.names}))


if __name__ == "__main__":
    main()
