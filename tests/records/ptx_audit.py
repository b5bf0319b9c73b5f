"""Compiles every Triton kernel for an H100, with no GPU, and prints the instructions that could change bits.

It runs as a process of its own, since kernels loaded for the interpreter cannot be compiled.
"""

import importlib
import json
import pkgutil
import re
import sys
from typing import Annotated
from unittest import mock

import torch
import typer

from samebits.ops.registry import RECORDS
from samebits.runtime.cuda import launch, memory

FLOAT = r"\.b?f(16|32|64)"
FORBIDDEN = {
    "fused": rf"^(fma|mad)\b.*{FLOAT}",
    "fusable": rf"^(add|sub|mul)\b(?!.*\.rn\b).*{FLOAT}",  # without .rn, the assembler may still fuse these
    "approximate": r"\.(approx|full)\b",
    "flushing": r"\.ftz\b",
    "float atomic": rf"^(atom|red)\b.*{FLOAT}",
}


def violations(ptx):
    instructions = set(re.findall(r"\b[a-z][a-z0-9]*(?:\.[\w:]+)+", re.sub(r"//.*|\.file.*", "", ptx)))
    return {rule for rule, pattern in FORBIDDEN.items() for text in instructions if re.search(pattern, text)}


def saturates(compiled):
    """The assembler turns a clamp from 0 to 1 into a flag that sends NaN to 0, whatever the PTX asked for."""
    return "min.f32" in compiled.asm["ptx"] and bool(re.search(r"\bF[A-Z0-9.]+\.SAT\b", compiled.asm["sass"]))


def fits_the_launcher(compiled, tensors, integers):
    """It passes 64 bits for each of our values, and no scratch memory in the two that Triton adds."""
    declared = re.findall(r"\.param \.[ub](\d+) [^,\n]*_param_\d+", compiled.asm["ptx"])
    ours = len(tensors) + sum(len(each) if isinstance(each, tuple) else 1 for each in integers)
    scratch = compiled.metadata.global_scratch_size + compiled.metadata.profile_scratch_size
    return declared == ["64"] * (ours + 2) and not scratch and compiled.metadata.num_ctas == 1


def kernels_of(records):
    """Those in the `cuda` folders of their families, and in every module that these draw on."""
    folders = [importlib.import_module(f"{record.family}.cuda") for record in records]
    waiting = {
        each.name
        for folder in folders
        for each in pkgutil.iter_modules(folder.__path__, f"{folder.__name__}.")
    }
    seen, kernels = set(), set()
    while waiting:
        seen.add(name := waiting.pop())
        for member in vars(importlib.import_module(name)).values():
            if isinstance(member, launch.Kernel):
                kernels.add(member)
            source = member.__name__ if isinstance(member, type(sys)) else getattr(member, "__module__", None)
            if isinstance(source, str) and source.startswith("samebits.") and source not in seen:
                waiting.add(source)
    return kernels


def name_of(kernel):
    return f"{kernel.function.__module__.split('.')[2]}.{kernel.function.__name__}"


def launch_samples(records, types):
    """No kernel runs, so what the host reads back is all 0."""

    def zeros(dtype, *shape):
        return torch.zeros(shape, dtype=getattr(torch, dtype))

    with (
        mock.patch.multiple(torch.Tensor, is_cuda=True, new_empty=torch.Tensor.new_zeros),
        mock.patch.object(memory, "INTERPRETED", True),
        mock.patch.object(memory.Mailbox, "collect", return_value=0),
    ):
        for record in records:
            for sample in record.samples.launches(zeros, *types) if record.samples.launches else ():
                record.function(*sample.inputs, **sample.options)


def main(
    types: Annotated[tuple[str, str], typer.Argument(help="Of boxes or values, and of scores.")] = (
        "float32",
        "float32",
    ),
    family: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    fusion: Annotated[bool, typer.Option(help="Compile as Triton would by default.")] = False,
):
    """Prints each kernel's broken rules, or null for one that no sample launched."""
    records = [each for each in RECORDS.values() if not family or each.family.rpartition(".")[2] in family]
    found = dict.fromkeys(sorted(map(name_of, kernels_of(records))))

    def compile_instead(kernel, grid, warps, tensors, integers, constants, registers=None):
        variant = kernel.compile(
            warps, [tensor.dtype for tensor in tensors], integers, constants, registers, 90
        )
        broken = violations(variant.asm["ptx"]) | ({"saturating"} if saturates(variant) else set())
        if not fits_the_launcher(variant, tensors, integers):
            broken.add("parameters")
        found[name_of(kernel)] = sorted(broken.union(found[name_of(kernel)] or ()))

    launch.Kernel.launch, launch.OPTIONS["enable_fp_fusion"] = compile_instead, fusion
    launch_samples(records, types)
    print(json.dumps(found))


if __name__ == "__main__":
    typer.run(main)
