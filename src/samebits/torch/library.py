"""Defines `torch.ops.samebits` from the operator records."""

import importlib
from collections.abc import Callable
from typing import Any

import torch

from samebits.core.arrays import unlisted
from samebits.core.record import Record
from samebits.ops.registry import RECORDS
from samebits.runtime.autograd import apply_rule, remember
from samebits.runtime.bindings import Binding
from samebits.runtime.entry import EAGER, LAYERS
from samebits.runtime.forking import load
from samebits.runtime.missing_gradient import refuse
from samebits.thread_limit import noting_arguments

LIBRARY = torch.library.Library("samebits", "DEF")
BINDINGS: dict[str, Binding] = {
    name: importlib.import_module(f"{record.family}.torch").BINDINGS[name] for name, record in RECORDS.items()
}


def arguments_of(name: str) -> list[torch.Argument]:
    return getattr(torch.ops.samebits, name).default._schema.arguments


def _define(record: Record, binding: Binding) -> None:
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout]
    if binding.waits:
        tags.append(torch.Tag.cudagraph_unsafe)
    LIBRARY.define(record.name + record.schema, tags=tags)
    names = [argument.name for argument in arguments_of(record.name)]
    LIBRARY.impl(record.name, _kernel(EAGER[record.name], binding, names), "CompositeExplicitAutograd")
    torch.library.register_fake(f"samebits::{record.name}", _fake(record.name, binding), lib=LIBRARY)
    if record.name in LAYERS and record.gradient is None:
        _register_refusal(record.name)
    else:
        _register_gradient(record, names)


def _fake(name: str, binding: Binding) -> Callable[..., Any]:
    def fake(*values: Any) -> Any:
        if torch.onnx.is_in_onnx_export():  # which runs this for each op, in a saved program too
            load("samebits.torch.onnx.dynamo").register(name)
        return binding.fake(*values)

    return fake


def _kernel(function: Callable[..., Any], binding: Binding, names: list[str]) -> Callable[..., Any]:
    @noting_arguments
    def kernel(*values: Any) -> Any:
        # PyTorch leaves out trailing defaults, which are also the function's own.
        arguments = {
            key: tuple(each) if type(each) is list else each for key, each in zip(names, values, strict=False)
        }
        with torch.no_grad():
            result = binding.kernel(function, **arguments) if binding.kernel else function(**arguments)
        if isinstance(result, torch.Tensor):
            return _own(result)
        return list(map(_own, result)) if isinstance(result, list) else tuple(map(_own, result))

    # After a graph break, Dynamo would trace into the kernel. Unlike `disable`, this loads it late.
    return torch._disable_dynamo(kernel)  # type: ignore[attr-defined]


def _own(result: torch.Tensor) -> torch.Tensor:
    """Compiled code takes each result for a fresh, aligned and contiguous allocation."""
    plain = (
        result._base is None
        and result.is_contiguous()
        and not result.storage_offset()
        and not result.data_ptr() % 16
    )
    return result if plain else result.clone(memory_format=torch.contiguous_format)


def _register_gradient(record: Record, names: list[str]) -> None:
    gradient = record.gradient
    places = [names.index(name) for name in gradient.by] if gradient else []

    def setup(ctx: Any, inputs: Any, output: Any) -> None:
        if gradient and any(each.requires_grad for each in unlisted([inputs[place] for place in places])):
            remember(ctx, gradient, dict(zip(names, inputs, strict=True)))
        else:
            ctx.mark_non_differentiable(*unlisted([output]))

    def backward(context: Any, grad: Any) -> tuple[Any, ...]:
        wanted = unlisted([context.needs_input_grad[place] for place in places])
        found = dict(zip(places, apply_rule(context, torch.ops.samebits, wanted, grad), strict=True))
        return tuple(map(found.get, range(len(context.needs_input_grad))))

    torch.library.register_autograd(f"samebits::{record.name}", backward, setup_context=setup, lib=LIBRARY)


def _register_refusal(name: str) -> None:
    """Compilers trace a backward pass that may never run, so the error comes from an op within it."""

    def setup(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.shapes = [getattr(each, "shape", None) for each in inputs]

    def backward(context: Any, grad: torch.Tensor, *_: Any) -> tuple[Any, ...]:
        return tuple(
            torch.ops.samebits._missing_gradient(grad, shape, name) if wanted else None
            for shape, wanted in zip(context.shapes, context.needs_input_grad, strict=False)
        )

    torch.library.register_autograd(f"samebits::{name}", backward, setup_context=setup, lib=LIBRARY)


LIBRARY.define("_missing_gradient(Tensor grad, SymInt[] shape, str layer) -> Tensor")
LIBRARY.impl("_missing_gradient", lambda _grad, _shape, layer: refuse(layer), "CompositeExplicitAutograd")
torch.library.register_fake(
    "samebits::_missing_gradient", lambda grad, shape, _: grad.new_empty(shape), lib=LIBRARY
)

for _name, _record in RECORDS.items():
    _define(_record, BINDINGS[_name])
