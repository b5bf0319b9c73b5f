"""Compares the GPU's bytes with the CPU's over many seeded random calls: `python -m tests.soak --help`."""

import collections
import contextlib
import importlib
import multiprocessing
import random
import time
from typing import Annotated
from unittest import mock

import numpy as np
import torch
import typer

from samebits.check.fingerprints import digest
from tests.devices import GPU, as_numpy, forget_plans
from tests.random_calls import CALLS, Chance

# Each puts small inputs on the far side of a switch between code paths. An episode throws about a third.
SWITCHES = [
    {"cpu.suppression": {"BUDGET": (0, 0)}},
    {"cpu.suppression": {"BUDGET": (3, 10), "BOXES_PER_THREAD": 20}, "thread_limit": {"_chosen": 3}},
    {"cpu.roi_align": {"PIXELS_PER_SAMPLE_WORTH_STAGING": 0}},
    {
        "cpu.roi_align": {
            "PIXELS_PER_SAMPLE_WORTH_STAGING": 10**9,
            "SLAB_BYTES": 20_000,
            "SAMPLES_PER_THREAD": 99,
        }
    },
    {"cpu.reduce": {"BYTES_PER_THREAD": 999, "MOST_OUTPUTS_AT_ONCE": 50}, "cpu.sweep_plan": {"STRIP": 200}},
    {"cpu.detect": {"SCORES_PER_THREAD": 1}, "cpu.multibox": {"SCORES_PER_THREAD": 1}},
    {"cpu.proposal": {"ANCHORS_PER_THREAD": 1}, "cpu.decode_boxes": {"BOXES_PER_THREAD": 50}},
    {"cpu.box_iou": {"PAIRS_PER_THREAD": 500}},
    {"cuda.ranking": {"MOST_BOXES_COUNTED": 0}},
    {"cuda.nms": {"MOST_LABELLED_BOXES_IN_ONE_SEGMENT": 0}},
    {"cuda.nms": {"MOST_BOXES_WITHOUT_TREE": 8, "MOST_OUTPUT_WITHOUT_TREE": 20}},
    {"cuda.thinning": {"MOST_BOXES_LEFT": 0}},
    {"cuda.suppression": {"WARPS": 2, "RIVALS_PER_THREAD": 2, "MOST_PROGRAMS": 40}},
    {"cuda.selection": {"FAN_IN": 8, "MOST_ENTRIES_AT_ONCE": 512}},
    {"cuda.roi_align": {"SAMPLES_PER_PIXEL_WORTH_STAGING": 1e-9, "SLAB_BYTES": 1}},
    {"cuda.share_plan": {"SCRATCH_BYTES": 40_000, "LONG_LIST": 32}},
    {"cuda.share_plan": {"MOST_WINDOW_PIXELS": 200}},
    {
        "cuda.sweep_plan": {"MOST_ROUNDS_UNSPLIT": 0, "LEAST_ROUNDS_IN_A_PART": 1},
        "cuda.reduce": {"MANY_OUTPUTS": 6},
    },
]


@contextlib.contextmanager
def switched(episode):
    chance = random.Random(f"switches {episode}")
    with contextlib.ExitStack() as stack:
        stack.callback(forget_plans)
        for switch in SWITCHES:
            if chance.random() < 1 / 3:
                for module, constants in switch.items():
                    stack.enter_context(
                        mock.patch.multiple(importlib.import_module(f"samebits.{module}"), **constants)
                    )
        forget_plans()
        yield


def laid_out(value, layout, put):
    """The same values on the device of `put`: with their axes reversed, spaced, or off their alignment."""
    if not isinstance(value, torch.Tensor):
        return value
    if layout == "reversed":
        axes = tuple(reversed(range(value.ndim)))
        return put(value.permute(axes).contiguous()).permute(axes)
    if layout == "spaced":
        return put(torch.stack([value, value], -1))[..., 1]
    if layout == "shifted":
        return put(torch.cat([value.new_zeros(1), value.flatten()]))[1:].view(value.shape)
    return put(value.clone())


def run_episode(episode, calls, most=10**9):
    """The operator's name, and the numbers of the calls whose results differ."""
    make, different = CALLS[episode % len(CALLS)], []
    with switched(episode), np.errstate(all="ignore"):
        for call in range(calls):
            chance = Chance(episode, call, most)
            function, arguments, options = make(chance)
            layouts = "dense", "dense", "reversed", "spaced", "shifted"
            digests = set()
            for put, layout in (
                (lambda tensor: tensor, chance.free(layouts)),
                (GPU.put, chance.fixed(layouts)),
            ):
                with GPU.in_autograd() if put == GPU.put else contextlib.nullcontext():
                    moved = {name: laid_out(value, "dense", put) for name, value in options.items()}
                    result = function(*(laid_out(each, layout, put) for each in arguments), **moved)
                digests.add(digest(as_numpy(result)))
            if len(digests) > 1:
                different.append(call)
    return make.__name__, different


def _run(job):
    return job[0], *run_episode(*job)


def main(
    episodes: Annotated[
        int, typer.Option(help="Each has one operator, and its own types and switches.")
    ] = 330,
    calls: Annotated[int, typer.Option(help="In each episode.")] = 320,
    first: Annotated[int, typer.Option(help="The first episode's number, which is its seed.")] = 0,
    workers: Annotated[int, typer.Option(help="Processes. Most of their time goes into compiling.")] = 8,
):
    """Exits with 1 if any call's results differ."""
    if not GPU.is_real:
        raise SystemExit("The soak needs a GPU.")
    done, differences, start = collections.Counter(), 0, time.monotonic()
    with multiprocessing.get_context("spawn").Pool(workers, torch.set_num_threads, (1,)) as pool:
        for episode, name, different in pool.imap_unordered(
            _run, [(first + n, calls) for n in range(episodes)]
        ):
            done[name] += calls
            differences += len(different)
            if different:
                print(f"Episode {episode}, {name}: calls {different[:10]} differ")
            if done.total() // calls % 50 == 0:
                print(f"{done.total():,} calls, {differences} different, {time.monotonic() - start:.0f} s")
    print(f"{done.total():,} calls on {torch.cuda.get_device_name()}, {differences} different: {dict(done)}")
    raise typer.Exit(int(differences > 0))


if __name__ == "__main__":
    typer.run(main)
