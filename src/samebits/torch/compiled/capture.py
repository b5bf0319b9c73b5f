"""Hands one module's call to Dynamo, whole. If that fails, it runs in the mode and its children get a turn.

With graph breaks, Dynamo would run the code between graphs where the mode is off, and would compile each
small function of a post-processing loop again for each count of boxes.
"""

import functools
import itertools
import logging
import sys
import threading
import types
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn import Module

from samebits.core.undoing import Undo, undoing
from samebits.torch.compiled import dynamo_settings, running
from samebits.torch.compiled.head_start import Habits, HeadStart
from samebits.torch.compiled.holding import hold_interrupts
from samebits.torch.compiled.nodes import UncapturedError
from samebits.torch.compiled.program import Program
from samebits.torch.mode import dispatch, kernels

LOG = logging.getLogger("samebits.compile")

# These take the same arithmetic whether or not they are being compiled.
_TESTED_PACKAGES = "torch", "torchvision", "transformers", "timm", "ultralytics", "samebits"
_ASKS_IF_COMPILING = {"is_compiling", "is_dynamo_compiling", "is_torchdynamo_compiling"}
_NUMBERS = itertools.count()
_TRACING = threading.RLock()


class Captures:
    """Those of one compiled model."""

    def __init__(self, model: Module) -> None:
        self.model, self.workspace = model, running.Workspace()
        self._by_module: weakref.WeakKeyDictionary[Module, dict[Any, Capture]] = weakref.WeakKeyDictionary()

    def of(self, module: Module, function: Callable[..., Any]) -> "Capture":
        own = self._by_module.setdefault(module, {})
        return own.get(function) or own.setdefault(function, Capture(module, function))

    def drop_moved(self) -> None:
        self.workspace.wait()
        for own in list(self._by_module.values()):
            for capture in own.values():
                running.drop_moved(capture.loaded)
        self.workspace.free_unused()


class _Thread(threading.local):
    captures: Captures | None = None  # of the compiled model that is being called
    capture: "Capture | None" = None  # that Dynamo is tracing or running
    head_start: HeadStart | None = None  # of its call
    has_announced = False


THREAD = _Thread()


def call_module(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return module._call_impl(*args, **kwargs)


def _enter(function: Callable[..., Any], module: Module, args: Any, kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():  # it would run here with the mode off
        raise UncapturedError("Dynamo left it alone")
    return function(module, *args, **kwargs)


class Capture:
    """Of `function(module, ...)`."""

    def __init__(self, module: Module, function: Callable[..., Any]) -> None:
        self.name = f"{type(module).__name__}.{function.__name__.strip('_').removesuffix('_module')}"
        self.loaded: dict[Program, running.Loaded] = {}
        self.is_new, self.is_possible, self.frees_results = True, True, False
        self._module, self._function = weakref.ref(module), function
        self._compiled: Callable[..., Any] | None = None
        self._callback: Any = None
        self._habits: Habits = {}

    def __call__(self, module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if not self.is_possible or not _is_usual_state():
            return self._function(module, *args, **kwargs)
        assert THREAD.captures is not None
        try:
            THREAD.capture = self
            THREAD.head_start = HeadStart(self._habits, args, kwargs, THREAD.captures.workspace)
            dispatch.intercept(False)  # for Dynamo's fake tensors. The graph turns it on again
            self._compiled = self._compiled or self._entry()
            return self._compiled(self._function, module, args, kwargs)
        except UncapturedError as error:
            reason = str(error)
        finally:
            THREAD.capture = THREAD.head_start = None
            dispatch.intercept(True)
        result = self._function(module, *args, **kwargs)  # if this raises, the fault was the call's
        LOG.info("%s runs step by step: %s", self.name, reason)
        self.is_possible, self._compiled, self._callback = False, None, None
        self.loaded.clear()
        return result

    def _entry(self) -> Callable[..., Any]:
        """Dynamo keeps graphs, and which sizes vary, by a function's code and its name."""
        code = _enter.__code__.replace(co_name=f"enter_{next(_NUMBERS)}")
        function = types.FunctionType(code, dict(globals()))
        return torch.compile(function, backend=_backend, fullgraph=True)

    def guarded(self, callback: Any) -> Any:
        """Dynamo's callback, which is called only when no graph fits."""
        self._callback = self._callback or functools.wraps(callback)(functools.partial(_trace, callback))
        return self._callback

    def program(self, graph: GraphModule, arguments: Sequence[Any]) -> Program:
        module = self._module()
        assert module is not None
        _check_traced(torch._guards.TracingContext.get().traced_code, arguments)
        buffers = set(map(id, module.buffers()))
        is_weight = [isinstance(each, torch.nn.Parameter) or id(each) in buffers for each in arguments]
        program = Program(_copy(graph), is_weight, self.frees_results)
        LOG.info("%s is captured", self.name)
        return program


def _copy(module: GraphModule) -> torch.fx.Graph:
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    return graph


def _check_traced(codes: Sequence[types.CodeType], arguments: Sequence[Any]) -> None:
    tested = [each for name in _TESTED_PACKAGES for each in getattr(sys.modules.get(name), "__path__", ())]
    for code in codes:
        if _ASKS_IF_COMPILING & {*code.co_names} and not any(
            map(Path(code.co_filename).is_relative_to, tested)
        ):
            raise UncapturedError(f"{code.co_qualname} asks whether it is being compiled")
    if not {*map(type, filter(torch.is_tensor, arguments))} <= {torch.Tensor, torch.nn.Parameter}:
        raise UncapturedError("it takes a subclass of Tensor")


def _is_usual_state() -> bool:
    """In any other, the mode raises, or something is watching its steps."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    is_watched = kernels.THREAD.watcher or torch._C._len_torch_dispatch_stack()
    return not (is_capturing or is_watched or kernels.is_refusing() or torch.is_grad_enabled())


def _trace(callback: Callable[..., Any], *args: Any) -> Any:
    if not THREAD.has_announced and THREAD.captures:
        THREAD.has_announced = True
        name = type(THREAD.captures.model).__name__
        print(f"samebits: compiling {name} for inputs like these...", file=sys.stderr, flush=True)

    def trace(undo: Undo) -> Any:
        hold_interrupts(undo)
        dynamo_settings.apply(undo)
        return callback(*args)

    with _TRACING:
        try:
            return undoing(trace)
        except Exception as error:
            cause = getattr(error, "inner_exception", error)
            raise UncapturedError(str(cause).partition("\n")[0]) from error


def _backend(graph: GraphModule, arguments: Sequence[Any]) -> Callable[..., Any]:
    assert THREAD.capture is not None
    return functools.partial(_run, THREAD.capture.program(graph, arguments))


def _run(program: Program, *arguments: Any) -> Any:
    capture, captures, head_start = THREAD.capture, THREAD.captures, THREAD.head_start
    assert capture and captures and head_start  # noqa: PT018
    dispatch.intercept(True)
    try:
        made = running.run(program, capture.loaded, captures.workspace, arguments, head_start.claim)
        return program.all_results(made, arguments)
    except (RuntimeError, ValueError, IndexError) as error:
        is_refusal = isinstance(error, NotImplementedError)
        if isinstance(error, torch.OutOfMemoryError) or not (program.is_pure or is_refusal):
            raise
        raise UncapturedError(f"its graph raised {error!r}") from error  # the mode's error names the module
    finally:
        dispatch.intercept(False)
