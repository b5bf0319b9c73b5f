"""Keeps Dynamo from changing a bit, or missing a change, while it traces. Most of this is private to it."""

import operator
from typing import Any

import sympy
import torch
import torch._dynamo
from torch import _meta_registrations
from torch._subclasses import fake_tensor
from torch.fx.passes import runtime_assert

from samebits.core.undoing import Undo

MAX_GRAPHS = 16  # of one module. If it needs more, its children are captured instead

_CONFIG = {
    "enable_dynamo_decompositions": False,  # some have other steps
    "trace_numpy": False,  # which would run as PyTorch
    "specialize_float": True,
    "skip_nnmodule_hook_guards": False,
    # With either, a weight could get another type or shape through `.data` unseen.
    "skip_tensor_guards_with_matching_dict_tags": False,
    "use_recursive_dict_tags_for_guards": False,
    "suppress_errors": False,
    "recompile_limit": MAX_GRAPHS,
}
_expression_of = runtime_assert._get_sym_val


def _exact_expression_of(node: torch.fx.Node) -> Any:
    """Dynamo keeps one of several nodes that are equal in algebra. With floats they may round apart."""
    found = _expression_of(node)
    is_exact = found is not None and all(map(_is_exact, sympy.preorder_traversal(found)))
    return found if is_exact else None


def _is_exact(part: Any) -> bool:
    return not isinstance(part, sympy.Expr) or bool(part.is_integer)


def apply(undo: Undo) -> None:
    changes = [
        (fake_tensor, "CONSTANT_NUMEL_LIMIT", -1),  # or it computes single numbers now, outside the mode
        (runtime_assert, "_get_sym_val", _exact_expression_of),
        (_meta_registrations, "div_rtn", operator.floordiv),  # or a pool's odd sizes need other graphs
    ]
    undo.replace([*changes, *((torch._dynamo.config, *each) for each in _CONFIG.items())])
