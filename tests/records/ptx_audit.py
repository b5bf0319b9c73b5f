"""Compiles every Triton kernel for one generation of GPU, with no GPU, and prints what could change bits.

It runs as a process of its own, since kernels loaded for the interpreter cannot be compiled.
"""

import importlib
import json
import pkgutil
import re
import subprocess
import sys
import tempfile
from typing import Annotated
from unittest import mock

import torch
import triton
import typer
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from samebits.ops.chains.params import LINKS, Ending, Residual
from samebits.ops.registry import RECORDS
from samebits.runtime.cuda import compiler, launch, memory
from samebits.runtime.entry import LAYERS
from samebits.torch.compiled import steps

# Each product stands before a sum, with which it must not fuse.
LINKS_BY_CHAIN = [
    ("multiply", "add", "silu", "subtract", "hardswish", "divide_by"),
    ("scale_and_shift", "relu", "at_most", "hardsigmoid", "sigmoid"),
    ("leaky_relu", "subtract_from", "divide_into", "at_least", "gelu"),
]
FLOAT = r"\.b?f(16|32|64)"
FORBIDDEN = {
    "fused": rf"^(fma|mad)\b.*{FLOAT}",
    "fusable": rf"^(add|sub|mul)\b(?!.*\.rn\b).*{FLOAT}",  # without .rn, the assembler may still fuse these
    "packed": r"^(add|sub|mul)\.rn\.f32x2",  # some assemblers fuse these all the same
    "approximate": r"\.(approx|full)\b",
    "flushing": r"\.ftz\b",
    "tensor core": r"^(w?mma|wgmma|tcgen05)\b",
    "float atomic": rf"^(atom|red)\b.*{FLOAT}",
}


def violations(ptx, may_fuse=False):
    """With fusion off, an `fma.rn` is one that the source asked for, as only a layer's may."""
    instructions = set(re.findall(r"\b[a-z][a-z0-9]*(?:\.[\w:]+)+", re.sub(r"//.*|\.file.*", "", ptx)))
    if may_fuse:
        instructions -= {"fma.rn.f32", "fma.rn.f64", "fma.rn.f32x2"}
    return {rule for rule, pattern in FORBIDDEN.items() for text in instructions if re.search(pattern, text)}


def machine_code(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", file.name], text=True)


def machine_violations(ptx, code, assemble):
    """What the assembler did of its own accord. `assemble` turns other PTX into machine code."""
    found = set()
    # It turns a clamp from 0 to 1 into a flag that sends NaN to 0, whatever the PTX asked for.
    if "min.f32" in ptx and re.search(r"\bF[A-Z0-9.]+\.SAT\b", code):
        found.add("saturating")
    if re.search(r"\b(\w*MMA|UTC\w+)\b", code.replace("HFMA2.MMA", "")):  # which only loads a constant
        found.add("tensor core")
    # Divisions and roots are made of fused steps, none of them packed. Without those, and without the fused
    # steps that the PTX asks for, none may be left.
    bare = re.sub(r"\b(div|rcp|sqrt)\.rn\.(f32|f64)\s+([^,]+),([^,;]+)(,[^;]+)?;", _without_dividing, ptx)
    bare = re.sub(r"\bfma\.rn\.(\w+)\s+([^,]+),([^,]+),([^,]+),([^;]+);", _without_fusing, bare)
    fused = r"\b[FD]FMA"
    if ("FFMA2" in code and "fma.rn.f32x2" not in ptx) or (
        re.search(fused, code) and (bare == ptx or re.search(fused, assemble(bare)))
    ):
        found.add("fused by the assembler")
    return found


def _without_dividing(match):
    _, kind, result, first, second = match.groups()
    return f"copysign.{kind} {result},{first}{second or ', ' + result};"


def _without_fusing(match):
    kind, result, a, b, c = match.groups()
    first, second, kind = ("xor", "or", "b64") if kind == "f32x2" else ("copysign", "max", kind)
    return f"{{ .reg .{kind} part; {first}.{kind} part,{a},{b}; {second}.{kind} {result}, part,{c}; }}"


def shared_bytes_of(capability):
    return 1024 * {70: 96, 75: 64}.get(capability, 99)  # the later ones have at least this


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
    """No kernel runs, so what the host reads back is all 0, unless kernels would be missed."""

    def zeros(dtype, *shape):
        return torch.zeros(shape, dtype=getattr(torch, dtype))

    with (
        mock.patch.multiple(torch.Tensor, is_cuda=True, new_empty=torch.Tensor.new_zeros),
        mock.patch.object(memory, "INTERPRETED", True),
        mock.patch.object(memory.Mailbox, "collect", return_value=0),
        mock.patch.object(memory, "read_count", return_value=1),
        mock.patch("samebits.ops.soft_nms.cuda.backend.MAX_MEMBERS", 100_000),
    ):
        for record in records:
            for sample in record.samples.launches(zeros, *types) if record.samples.launches else ():
                record.function(*sample.inputs, **sample.options)
        if RECORDS["conv2d"] in records:
            launch_fused_steps()


def launch_fused_steps():
    """Those of `compile`, which are float32 and have no record."""
    x, vector = torch.zeros(1, 16, 8, 8), torch.zeros(16, 1, 1)
    for names in LINKS_BY_CHAIN:
        steps.chaining(names)(x, *[vector] * sum(LINKS[name].operands for name in names))
    for ending, terms in (
        (Ending(True, Residual.BEFORE, "relu"), 16),
        (Ending(True, Residual.AFTER, "silu"), 1024),
    ):
        rows, weight = torch.zeros(16, terms), torch.zeros(terms, 16).T
        steps.multiplying(None, ending)(rows, weight, None, torch.zeros(3, 16), torch.zeros(16, 16))


def main(
    types: Annotated[tuple[str, str], typer.Argument(help="Of boxes or values, and of scores.")] = (
        "float32",
        "float32",
    ),
    family: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    capability: Annotated[int, typer.Option(help="Such as 120 for sm_120.")] = 90,
    fusion: Annotated[bool, typer.Option(help="Compile as Triton would by default.")] = False,
    packed: Annotated[bool, typer.Option(help="Leave packed arithmetic as Triton wrote it.")] = False,
    quick: Annotated[bool, typer.Option(help="Only each kernel's first variant.")] = False,
):
    """Prints each kernel's broken rules, or null for one that no sample launched."""
    records = [each for each in RECORDS.values() if not family or each.family.rpartition(".")[2] in family]
    found = dict.fromkeys(sorted(map(name_of, kernels_of(records))))

    unfused = kernels_of([each for each in RECORDS.values() if each.name not in LAYERS])
    backend = make_backend(GPUTarget("cuda", capability, 32))
    seen = set()

    def assemble(ptx):
        return machine_code(backend.make_cubin(ptx, {}, backend.parse_options(compiler.OPTIONS), capability))

    def compile_instead(kernel, grid, warps, tensors, integers, constants, registers=None):
        if quick and found[name_of(kernel)] is not None:
            return
        dtypes = [tensor.dtype for tensor in tensors]
        built = compiler.build(kernel.function, warps, dtypes, integers, constants, registers, capability)
        if built.hash in seen:
            return
        seen.add(built.hash)
        ptx = built.asm["ptx"]
        broken = violations(ptx, kernel not in unfused)
        broken |= machine_violations(ptx, machine_code(built.kernel), assemble)
        if built.metadata.shared > shared_bytes_of(capability):
            broken.add("shared memory")
        found[name_of(kernel)] = sorted(broken.union(found[name_of(kernel)] or ()))

    launch.Kernel.launch, compiler.OPTIONS["enable_fp_fusion"] = compile_instead, fusion
    if packed:
        compiler.editing.PACKED = re.compile(f"(?!){compiler.editing.PACKED.pattern}")
    launch_samples(records, types)
    print(json.dumps(found))


if __name__ == "__main__":
    typer.run(main)
