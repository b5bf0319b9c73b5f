"""Each layer's error against float64, beside that of PyTorch's CPU: `python -m benchmarks.accuracy`."""

from typing import Annotated

import torch
import typer

from benchmarks.case import AccuracyCase
from benchmarks.families import family_cases

MAX_RATIO = 2


def errors(case: AccuracyCase) -> list[tuple[float, float]]:
    """Worst and mean, ours and then PyTorch's, over the root mean square of the true result."""
    torch.manual_seed(0)
    inputs = case.inputs()
    truth = case.peer(*(each.double() if each.is_floating_point() else each for each in inputs))
    found = [(call(*inputs) - truth).abs() / truth.square().mean().sqrt() for call in (case.ours, case.peer)]
    return [(each.max().item(), each.mean().item()) for each in found]


def main(
    family: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    only: Annotated[str, typer.Option(help="Only the rows whose layer or input has this text.")] = "",
) -> None:
    """Prints a table, and exits with 1 if an error is over twice PyTorch's."""
    print("| Layer | Input | Worst | PyTorch's | Mean | PyTorch's |\n|---|---|--:|--:|--:|--:|")
    over = []
    for case in family_cases(AccuracyCase, family, only):
        pairs = list(zip(*errors(case), strict=True))
        cells = [f"{error * 2**24:,.2f}" for pair in pairs for error in pair]
        print(f"| `{case.operator}` | {case.name} | {' | '.join(cells)} |", flush=True)
        if not all(ours <= MAX_RATIO * theirs for ours, theirs in pairs):
            over.append(f"Over twice PyTorch's error: {case.operator}, {case.name}.")
    print("", *over, sep="\n")
    raise typer.Exit(int(bool(over)))


if __name__ == "__main__":
    typer.run(main)
