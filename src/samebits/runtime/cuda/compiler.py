"""The one way a kernel is compiled. This needs no GPU."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from samebits.core.errors import UnsupportedSetupError
from samebits.core.undoing import Undo, undoing
from samebits.runtime.announcement import note_compiling
from samebits.runtime.cuda import driver, editing

OPTIONS = {"enable_fp_fusion": False, "ptx_options": None}  # the second would come from the environment

_TENSOR_CORE = re.compile(r"(?m)^\s*(@\S+\s+)?(w?mma|wgmma|tcgen05)\.")
_POINTER_TYPES = {
    torch.bool: "*i1",
    torch.bfloat16: "*bf16",
    **{getattr(torch, f"float{bits}"): f"*fp{bits}" for bits in (16, 32, 64)},
    **{getattr(torch, f"int{bits}"): f"*i{bits}" for bits in (8, 16, 32, 64)},
    **{getattr(torch, f"uint{bits}"): f"*u{bits}" for bits in (8, 16, 32, 64)},
}


class _Source(ASTSource):
    def hash(self) -> str:
        """With our edits in it. Triton only names a function in a tuple."""
        members = [each for value in self.constants.values() if isinstance(value, tuple) for each in value]
        sources = [getattr(each, "cache_key", "") for each in members]
        return hashlib.sha256("".join([super().hash(), editing.digest(), *sources]).encode()).hexdigest()

    def make_ir(self, *arguments: Any) -> Any:
        """Triton calls this only if its cache has nothing."""
        note_compiling()
        return super().make_ir(*arguments)


def build(
    function: Any,
    warps: int,
    dtypes: Sequence[torch.dtype],
    integers: Sequence[int | tuple[int, ...]],
    constants: tuple[Any, ...],
    registers: int | None,
    capability: int,
) -> Any:
    """A variant of a Triton function that `driver.load` can start. Of `integers`, only the form counts."""
    names = function.arg_names
    types = [*map(_POINTER_TYPES.get, dtypes), *map(_integer_type, integers), *["constexpr"] * len(constants)]
    values = dict(zip(names[len(dtypes) + len(integers) :], constants, strict=True))
    source = _Source(function, dict(zip(names, types, strict=True)), values)
    target = GPUTarget("cuda", capability, 32)
    options = {**OPTIONS, "num_warps": warps, "maxnreg": registers}

    def compiled(undo: Undo) -> Any:
        editing.begin(undo)
        return triton.compile(source, target, options)

    built = undoing(compiled)
    count = len(dtypes) + sum(len(each) if isinstance(each, tuple) else 1 for each in integers)
    if problem := problem_with(built, count):
        raise UnsupportedSetupError(
            f"samebits cannot run what Triton {triton.__version__} made of {built.name}: {problem}. "
            "Triton 3.6 to 3.8 are known to work"
        )
    return built


def _integer_type(value: int | tuple[int, ...]) -> Any:
    if not isinstance(value, tuple):
        return "i64"
    return getattr(value, "_make", tuple)(["i64"] * len(value))  # a named tuple keeps its names in the kernel


def problem_with(built: Any, parameters: int) -> str | None:
    """Our launcher stands in for Triton's, on terms that Triton does not promise to keep."""
    ptx, metadata = built.asm["ptx"], built.metadata
    entry = re.search(r"\.entry \w+\(([^)]*)\)([^{]*)", ptx)
    declared, directives = entry.groups() if entry else ("", "")
    due = parameters + driver.SCRATCH_PARAMETERS
    if declared.count(".param ") != due or len(re.findall(r"\.param \.[usb]64 ", declared)) != due:
        return f"it does not take {due} parameters of 64 bits"
    if metadata.global_scratch_size or metadata.profile_scratch_size:
        return "it needs scratch memory, as under a profiler that instruments kernels"
    if metadata.num_ctas != 1 or metadata.launch_cooperative_grid or metadata.launch_pdl:
        return "it needs a launch with attributes"
    if not re.search(rf"\.reqntid {32 * metadata.num_warps}\b", directives):
        return f"it does not run in blocks of {32 * metadata.num_warps} threads"
    if editing.PACKED.search(ptx):
        return "it keeps packed arithmetic, which the assembler may fuse"
    if _TENSOR_CORE.search(ptx):
        return "it uses tensor cores, which round in their own way"
    return None
