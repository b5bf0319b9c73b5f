"""Compares the GPU's bytes with the CPU's over seeded random calls: `python -m tests.records.soak --help`."""

import collections
import contextlib
import functools
import inspect
import multiprocessing
import random
import time
from typing import Annotated
from unittest import mock

import numpy as np
import torch
import typer
from torch.utils._pytree import tree_leaves, tree_map

import samebits
from samebits.check.fingerprints import digest
from samebits.core.chance import Chance
from samebits.ops.layers.samples import channels_last
from samebits.ops.registry import RECORDS
from samebits.runtime.entry import LAYERS
from tests.devices import GPU, as_numpy, family_module, forget_plans

SOAKED = [record for record in RECORDS.values() if record.samples.random]
_LAYOUTS = "dense", "dense", "reversed", "spaced", "shifted"
_LAYOUTS_OF_LAYERS = *_LAYOUTS, "dense", "channels-last", "channels-last", "channels-last"


@contextlib.contextmanager
def switched(record, episode):
    """An episode throws about a third of its operator's switches."""
    chance = random.Random(f"switches {episode}")
    with contextlib.ExitStack() as stack:
        stack.callback(forget_plans)
        stack.callback(samebits.set_num_threads, None)
        samebits.set_num_threads(chance.choice([None, None, 3, 1]))
        for switch in record.samples.switches:
            if chance.random() < 1 / 3:
                for module, constants in switch.items():
                    stack.enter_context(mock.patch.multiple(family_module(module), **constants))
        forget_plans()
        yield


def laid_out(value, layout, put):
    """The same values on the device of `put`: with their axes in another order, spaced, or misaligned."""
    if not isinstance(value, torch.Tensor):
        return value
    if layout == "reversed":
        axes = tuple(reversed(range(value.ndim)))
        return put(value.permute(axes).contiguous()).permute(axes)
    if layout == "channels-last" and value.ndim == 4:
        return channels_last(put(value))
    if layout == "spaced":
        return put(torch.stack([value, value], -1))[..., 1]
    if layout == "shifted":
        return put(torch.cat([value.new_zeros(1), value.flatten()]))[1:].view(value.shape)
    return put(value.clone())


def results_of(record, sample, layout, put, upstream):
    """The operator's, and then its gradients, given a function from the result's shape to the one by it."""
    inputs, options = tree_map(lambda each: laid_out(each, layout, put), (sample.inputs, sample.options))
    if record.gradient is None:
        return record.function(*inputs, **options)
    arguments = inspect.signature(record.function).bind(*inputs, **options).arguments
    sources = [
        each.requires_grad_() for each in tree_leaves([arguments[name] for name in record.gradient.by])
    ]
    result = record.function(*inputs, **options)
    grad = put(upstream(result.shape).to(result.dtype, copy=True))
    try:
        return result, *torch.autograd.grad(result, sources, grad)
    except NotImplementedError as refusal:  # some options have no gradient, and must say so on both devices
        return result, np.frombuffer(str(refusal).encode(), "u1")


def differs(record, chance):
    sample = record.samples.random(chance)
    upstream = functools.cache(lambda shape: chance.tensor(chance.draw.uniform(-1, 1, *shape), "float32"))
    layouts = _LAYOUTS_OF_LAYERS if record.name in LAYERS else _LAYOUTS
    on_cpu = results_of(record, sample, chance.free(layouts), lambda tensor: tensor, upstream)
    with GPU.in_autograd():
        layout, repeats = (
            chance.fixed(layouts),
            1 + GPU.is_real * (1 if record.name in LAYERS else 2),
        )  # to a replay
        on_gpu = [results_of(record, sample, layout, GPU.put, upstream) for _ in range(repeats)]
    return len({digest(as_numpy(each)) for each in (on_cpu, *on_gpu)}) > 1


def run_episode(episode, calls, max_size=10**9):
    """The operator's name, and the numbers of the calls whose results differ."""
    record = SOAKED[episode % len(SOAKED)]
    with switched(record, episode), np.errstate(all="ignore"):
        return record.name, [
            call for call in range(calls) if differs(record, Chance(episode, call, max_size))
        ]


def _run(job):
    return job[0], *run_episode(*job)


def main(
    episodes: Annotated[int, typer.Option(help="Each has one operator, and its own types and switches.")] = 30
    * len(SOAKED),
    calls: Annotated[int, typer.Option(help="In each episode.")] = 320,
    first: Annotated[int, typer.Option(help="The first episode's number, which is its seed.")] = 0,
    layers: Annotated[bool | None, typer.Option(help="Only the layers, or only the others.")] = None,
    workers: Annotated[int, typer.Option(help="Processes. Most of their time goes into compiling.")] = 8,
):
    """Exits with 1 if any call's results differ."""
    if not GPU.is_real:
        raise SystemExit("The soak needs a GPU.")
    done, differences, start = collections.Counter(), 0, time.monotonic()
    numbers = range(first, first + episodes)
    jobs = [(n, calls) for n in numbers if layers in (None, SOAKED[n % len(SOAKED)].name in LAYERS)]
    with multiprocessing.get_context("spawn").Pool(workers, torch.set_num_threads, (1,)) as pool:
        for episode, name, different in pool.imap_unordered(_run, jobs):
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
