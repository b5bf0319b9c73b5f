"""Edits a kernel between the stages of Triton's compiler. Other threads' kernels pass as they are."""

import functools
import hashlib
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import triton
from triton.compiler.compiler import parse

from samebits.core.patching import Switches
from samebits.core.undoing import Undo
from samebits.runtime.cuda import dot_layout, interleaving

PACKED = re.compile(r"\b(add|sub|mul)\.rn\.f32x2\s+([^,;]+),\s*([^,;]+),\s*([^,;]+);")

_LANE_BY_LANE = (
    r"{ .reg .f32 low<2>, high<2>; mov.b64 {low0, high0}, \3; mov.b64 {low1, high1}, \4; "
    r"\1.rn.f32 low0, low0, low1; \1.rn.f32 high0, high0, high1; mov.b64 \2, {low0, high0}; }"
)


class _Thread(threading.local):
    is_ours = False


_THREAD = _Thread()


def begin(undo: Undo) -> None:
    """For what this thread compiles."""
    undo.replace([(_THREAD, "is_ours", True)])
    _SWITCHES.throw_until(undo)


@functools.cache
def digest() -> str:
    """Of the edits, for the names in Triton's cache."""
    sources = (
        Path(str(each)).read_bytes() for each in (__file__, dot_layout.__file__, interleaving.__file__)
    )
    return hashlib.sha256(b"".join([*sources, PACKED.pattern.encode()])).hexdigest()


def _throw(undo: Undo) -> None:
    hook = functools.partial(_inspect, triton.knobs.runtime.add_stages_inspection_hook)
    undo.replace([(triton.knobs.runtime, "add_stages_inspection_hook", hook)])
    undo.replace([(triton.knobs.compilation, "store_binary_only", False)])  # our checks read the PTX


_SWITCHES = Switches(_throw)


def _inspect(earlier_hook: Callable[..., Any] | None, *arguments: Any) -> Any:
    """Without arguments, Triton 3.8 asks what to add to a name in its cache."""
    if earlier_hook and not _THREAD.is_ours:
        return earlier_hook(*arguments)
    if arguments and _THREAD.is_ours:
        _edit(arguments[1])
    return "", ""


def _edit(stages: dict[str, Callable[[Any, Any], Any]]) -> None:
    make_ttgir, make_ptx, has_dot = stages["ttgir"], stages["ptx"], False

    def ttgir(source: Any, metadata: Any) -> Any:
        nonlocal has_dot
        module = make_ttgir(source, metadata)
        has_dot = "tt.dot" in (text := str(module))
        if not has_dot or (edited := dot_layout.with_paired_lanes(text)) == text:
            return module
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "edited.ttgir")).write_text(edited)
            return parse(str(path), "ttgir", source.context)

    def ptx(source: Any, metadata: Any) -> str:
        # Blackwell has instructions on pairs of floats, and ptxas 12.9 fuses those even when told not to.
        text = PACKED.sub(_LANE_BY_LANE, make_ptx(source, metadata))
        return interleaving.interleaved(text) if has_dot else text

    stages.update(ttgir=ttgir, ptx=ptx)
