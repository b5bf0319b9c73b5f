"""Runs PyTorch's own `OpInfo` samples in the mode, and prints what went wrong as JSON.

A sample is refused by name, or else is close to PyTorch's result. On a GPU it has the bytes of the CPU, also
with ties, zeros of both signs, NaNs and infinities in place of its values. This is a program of its own,
since importing PyTorch's test library changes settings of the process.
"""

import argparse
import collections
import itertools
import json
import re
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

from samebits.core.generator import Generator
from samebits.torch import reproducible
from tests.mode.results import as_bytes, moved

UNINITIALISED = re.compile("empty|resize")
RESIZES = re.compile("interpolate|upsample")
# These read memory beside their input, which a copy on another device lacks.
PAST_THE_INPUT = re.compile("as_strided")
# Calls that PyTorch lets pass, and that we take for mistakes.
NONSENSE = re.compile(r"eps must be 0 or more|addbmm_: the result has shape|\(N, C, \.\.\.\), got \(0,\)")
# Tolerances are for the type of the input.
TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 8e-2, torch.float64: 1e-9}
# How many results count. PyTorch leaves the order of ties open, and the rest serve a backward pass.
RESULTS_COMPARED = dict.fromkeys(("topk", "sort", "kthvalue", "median", "cummax", "cummin"), 1) | {
    "argsort": 0
}

NARROW = torch.float16, torch.bfloat16, torch.uint8


def fresh(value):
    """With the same strides and the same memory around it, since an operation may write to its input."""

    def copy(each):
        if not isinstance(each, torch.Tensor) or each.layout is not torch.strided:
            return each
        return each.new_empty(0).set_(
            each.untyped_storage().clone(), each.storage_offset(), each.shape, each.stride()
        )

    return tree_map(copy, value)


def outcome(function, arguments, device="cpu"):
    args, kwargs = moved(fresh(arguments), device)
    try:
        return function(*args, **(kwargs | {"device": device} if "device" in kwargs else kwargs))
    except Exception as error:
        return error


def hostile(arguments, generator):
    def spoiled(each):
        if (
            not isinstance(each, torch.Tensor)
            or not each.is_floating_point()
            or each.layout is not torch.strided
        ):
            return each
        values = generator.scores(each.numel(), "f8") * 4
        values = np.where(generator.integers(4, len(values)), values, values * 0)
        return torch.from_numpy(generator.spoiled(values.astype("f4"), 16)).view(each.shape).to(each.dtype)

    return tree_map(spoiled, arguments)


def distance(info, found, expected, dtype):
    """None if they are close."""
    count, tolerance = RESULTS_COMPARED.get(info.name), TOLERANCES.get(dtype, 2e-4)
    if count is not None and dtype is not torch.float64:
        found, expected = tree_leaves(found)[:count], tree_leaves(expected)[:count]
    slack = (
        1 if dtype is torch.uint8 and RESIZES.search(info.name) else tolerance
    )  # a half may round either way
    try:
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=slack, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return None if isinstance(error, TypeError) and found == expected else str(error)
    return None


def in_wider(dtype, function, arguments, like):
    """PyTorch's result with one rounding, as ours has, where its own rounds each step, or overflows."""

    def widened(each):
        return each.to(dtype) if isinstance(each, torch.Tensor) and each.dtype in NARROW else each

    def rounded(each, other):
        return (each.round().clamp(0, 255) if other.dtype is torch.uint8 else each).to(other.dtype)

    wide = outcome(function, tree_map(widened, arguments))
    return wide if isinstance(wide, Exception) else tree_map(rounded, wide, like)


def faults(info, function, arguments, dtype, refusals):
    expected = outcome(function, arguments)
    if isinstance(expected, Exception):
        return

    in_the_mode = reproducible()(function)
    found = outcome(in_the_mode, arguments)
    if refusal := re.match(
        r"samebits cannot reproduce (\S+?)[,:] (.*)", str(found) if isinstance(found, Exception) else ""
    ):
        refusals[refusal[1]].add(refusal[2].partition(". ")[0])
        return
    if isinstance(found, Exception):
        if not NONSENSE.search(str(found)):
            yield f"raised {found!r}"
        return
    if UNINITIALISED.search(info.name):
        return
    wider = (torch.float32, torch.float64) if dtype in NARROW else ()
    if (gap := distance(info, found, expected, dtype)) and all(
        distance(info, found, in_wider(each, function, arguments, expected), dtype) for each in wider
    ):
        yield gap
    if not torch.cuda.is_available() or PAST_THE_INPUT.search(info.name):
        return
    for kind, values in ("its own", arguments), ("hostile", hostile(arguments, Generator(0))):
        on_cpu = found if values is arguments else outcome(in_the_mode, values)
        if isinstance(on_cpu, Exception):
            continue
        on_gpu = outcome(in_the_mode, values, "cuda")
        torch.cuda.synchronize()  # a copy to the host may be asked not to wait
        if isinstance(on_gpu, Exception):
            if not isinstance(outcome(function, values, "cuda"), Exception):
                yield f"with {kind} values the GPU raised {on_gpu!r}"
        elif as_bytes(on_cpu) != as_bytes(on_gpu):
            yield f"with {kind} values the GPU's bytes differ: {on_cpu} {on_gpu} {values}"


def with_out(info):
    def function(*args, **kwargs):
        like = info(*fresh(args), **kwargs)
        outs = tree_map(lambda each: each.new_empty(0), tuple(like) if isinstance(like, tuple) else like)
        info(*args, **kwargs, out=outs)
        return outs

    return function


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--dtypes", nargs="+", default=["float32"])
    parser.add_argument("--samples", type=int, help="at most so many of each operation, evenly spread")
    parser.add_argument("--only", default="", help="a pattern of names")
    parser.add_argument("--part", default="0/1")
    options = parser.parse_args()
    part, parts = map(int, options.part.split("/"))
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    failures, refusals, count = {}, collections.defaultdict(set), 0
    infos = [info for info in op_db if re.search(options.only, info.name)][part::parts]
    for info, dtype in itertools.product(infos, [getattr(torch, name) for name in options.dtypes]):
        if not info.supports_dtype(dtype, "cpu"):
            continue
        torch.manual_seed(0)
        samples = list(info.sample_inputs_func(info, "cpu", dtype, False))
        samples = samples[:: -(-len(samples) // options.samples) or 1] if options.samples else samples
        for number, sample in enumerate(samples):
            forms = {"": info.op}
            if number < 3:
                forms |= {"_": info.inplace_variant, " out": with_out(info) if info.supports_out else None}
            arguments = (sample.input, *sample.args), sample.kwargs
            for suffix, function in forms.items():
                for fault in faults(info, function, arguments, dtype, refusals) if function else ():
                    name = f"{info.name}{suffix} {info.variant_test_name} {dtype}"
                    failures.setdefault(name, f"{fault[:600]} for {sample.summary()[:300]}")
                count += function is not None
    refused = {name: sorted(reasons) for name, reasons in sorted(refusals.items())}
    print(json.dumps({"failures": failures, "calls": count, "refused": refused}))


if __name__ == "__main__":
    main()
