"""Writes docs/operations.md from the mode's tables: `python -m tools.operations_page`."""

from collections import defaultdict
from pathlib import Path

from samebits.torch.mode.exact import EXACT
from samebits.torch.mode.rules import RULES

PAGE = Path(__file__).parents[1] / "docs" / "operations.md"

_INTRODUCTION = """\
# Operations that `reproducible()` covers

<!-- Generated from src/samebits/torch/mode by `python -m tools.operations_page`. Edit that. -->

The names are ATen's, as [an error](models.md#what-raises) gives them. Each stands for its overloads,
unless one is named, and for its in-place and `out` forms. They take real floats of 16 bits or more,
integers and booleans. They include every forward operator of Core ATen but those that draw random numbers
or work on complex ones. Any other operation raises. A few arguments raise too, such as a batch norm in
training."""
_TITLES = {
    "arithmetic": "Arithmetic",
    "functions": "Functions",
    "activations": "Activations",
    "casts": "Casts",
    "ranges": "Ranges",
    "extremes": "Minima and maxima",
    "ordering": "Order",
    "sums": "Sums and moments",
    "distances": "Lengths and distances",
    "norms": "Softmax and norms",
    "products": "Products",
    "convolutions": "Convolutions",
    "deformable": "Convolutions",
    "pools": "Pools",
    "sampling": "Sampling",
    "writes": "Writes through indices",
}


def page() -> str:
    kinds = {name: _TITLES[rule.function.__module__.rpartition(".")[2]] for name, rule in RULES.items()}
    ours = dict(sorted(kinds.items(), key=lambda each: list(_TITLES.values()).index(each[1])))
    blocks = [
        _INTRODUCTION,
        "## Run as ours",
        "[The contract](contract.md#pytorchs-operations) has their steps.",
    ]
    blocks += [_table("Kind", ours), "## Exact as they are", _table("They only", EXACT)]
    return "\n\n".join(blocks) + "\n"


def _table(title: str, kinds: dict[str, str]) -> str:
    names = defaultdict(list)
    for name, kind in kinds.items():
        names[kind].append(f"`{name}`")
    rows = [f"| {kind} | {', '.join(sorted(each))} |" for kind, each in names.items()]
    return "\n".join([f"| {title} | Operations |", "|---|---|", *rows])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
