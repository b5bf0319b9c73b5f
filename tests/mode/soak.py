"""Compares whole detectors on a GPU with the CPU, at random sizes: `python -m tests.mode.soak --help`."""

import multiprocessing
import random
from typing import Annotated

import torch
import typer

import samebits
from benchmarks.detector_models import DETECTORS
from benchmarks.detector_weights import images
from tests.compiled.calls import in_mode
from tests.mode.results import digest

_CALLS_TO_A_HEAD_START = 4


def random_shape(name, chance, longest):
    step = 32 if name.startswith(("YOLO11", "RT")) else 1
    sides = (chance.randrange(160 if name.startswith("RT") else 96, longest + 1, step) for _ in range(2))
    return chance.choice([1, 1, 1, 2, 3]), *sides


def outcomes(name, calls, seed, longest, device="cuda", is_small=False):
    """A call's shape, its detections, and whether the mode and `compile` on `device` give the CPU's bytes."""
    chance, detector = random.Random(f"{name} {seed}"), DETECTORS[name]
    there, here = detector.model(is_small, device), detector.build(is_small).eval()
    here.load_state_dict(there.state_dict())
    fast = samebits.torch.compile(there)
    for call in range(calls):
        shape = random_shape(name, chance, longest)
        if hasattr(here, "transform"):  # or torchvision would bring every image to 800 pixels
            here.transform.min_size = there.transform.min_size = (chance.randint(96, min(shape[1:])),)
        given = images(*shape).roll(call, 3)
        expected, given = in_mode(here, given), given.to(device)
        found = [in_mode(there, given), *(fast(given) for _ in range(_CALLS_TO_A_HEAD_START))]
        yield (
            shape,
            sum(len(each["boxes"]) for each in expected),
            set(map(digest, found)) == {digest(expected)},
        )


def _run(job):
    found = list(outcomes(*job))
    return job[0], [shape for shape, _, is_same in found if not is_same], sum(each[1] for each in found)


def main(
    calls: Annotated[int, typer.Option(help="For each detector.")] = 17,
    model: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    seed: int = 0,
    longest: Annotated[int, typer.Option(min=192, help="Side of an image.")] = 480,
    workers: Annotated[int, typer.Option(help="Processes, each with one detector.")] = 12,
):
    """Exits with 1 if any call's results differ."""
    if not torch.cuda.is_available():
        raise SystemExit("The soak needs a GPU.")
    names, differences = model or [name for name, each in DETECTORS.items() if each.is_installed], 0
    # A new process for each, since importing Ultralytics changes its settings.
    with multiprocessing.get_context("spawn").Pool(workers, torch.set_num_threads, (2,), 1) as pool:
        jobs = [(name, calls, seed, longest) for name in names]
        for name, differing, detections in pool.imap_unordered(_run, jobs):
            differences += len(differing)
            print(f"{name}: {calls} calls, {detections:,} detections, different at {differing or 'none'}")
    print(f"{calls * len(names)} calls on {torch.cuda.get_device_name()}, {differences} different")
    raise typer.Exit(int(differences > 0))


if __name__ == "__main__":
    typer.run(main)
