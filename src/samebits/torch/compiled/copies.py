"""On a CPU, turns steps that only move values into jobs, which a recording runs without Python."""

import torch
from torch.fx import Node
from torch.nn import functional

from samebits.torch.compiled import steps
from samebits.torch.compiled.nodes import arguments, example
from samebits.torch.compiled.spellings import are_fusible, is_fusible

_JOINS = {torch.cat: steps.concatenate, torch.concat: steps.concatenate, torch.stack: steps.stack}
_EXACT_FACTORS = 2, 4, 8  # with others, the place of the nearest pixel is rounded


def copy_in_jobs(node: Node) -> None:
    if not (is_fusible(node) and example(node).is_cpu):
        return
    if node.target in _JOINS and (options := arguments(node, dim=0)):
        parts, axis = node.args[0], options["dim"]
        if type(axis) is int and isinstance(parts, (list, tuple)) and are_fusible(node, *parts):
            node.target, node.args, node.kwargs = _JOINS[node.target], (parts, axis % example(node).ndim), {}
    elif node.target is functional.interpolate and example(node).ndim == 4 and (factor := _factor_of(node)):
        node.target, node.args, node.kwargs = steps.enlarge, (node.args[0], factor), {}


def _factor_of(node: Node) -> int | None:
    """If it only repeats pixels."""
    idle = {"mode": "nearest", "align_corners": None, "recompute_scale_factor": None, "antialias": False}
    options = arguments(node, size=None, scale_factor=None, **idle)
    if options is None or (factor := options.pop("scale_factor")) not in _EXACT_FACTORS:
        return None
    return int(factor) if options == idle | {"size": None} else None
