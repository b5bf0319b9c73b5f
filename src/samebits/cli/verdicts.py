"""What the commands that check or run everything share: exit codes, progress, and tables of plain text."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from samebits.check.devices import fit_for_ours, gpus, sorted_out
from samebits.check.operators import OPERATORS

T = TypeVar("T")


class Status(enum.IntEnum):
    SAME = 0
    DIFFERENT = 1
    UNUSABLE = 2  # a file, as for a bad option
    NOT_CHECKED = 3


def status_of(different: bool, not_checked: Sequence[str]) -> Status:
    return Status.DIFFERENT if different else Status.NOT_CHECKED if not_checked else Status.SAME


def chosen_devices(wanted: list[str] | None) -> tuple[list[str], list[str]]:
    try:
        return sorted_out(wanted or ["cpu", *gpus()])
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--device") from None


def our_devices(wanted: list[str] | None) -> tuple[list[str], list[str]]:
    """Those on which samebits itself can run."""
    present, absent = chosen_devices(wanted)
    devices, unfit = fit_for_ours(present)
    return devices, absent + unfit


def is_chosen(operator: str, chosen: Sequence[str]) -> bool:
    """An operator's gradient goes with it."""
    return not chosen or operator in chosen or operator.removesuffix("_backward") in chosen


def chosen_operators(wanted: list[str] | None) -> list[str]:
    for name in wanted or ():
        if name not in OPERATORS:
            raise typer.BadParameter(
                f"must be one of {', '.join(OPERATORS)}, got {name!r}", param_hint="--op"
            )
    return wanted or []


def with_progress(items: Sequence[T], stage: Callable[[T], str]) -> Iterator[T]:
    """On standard error: a bar on a terminal, and a line for each stage in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        for number, item in enumerate(items):
            if number == 0 or stage(item) != stage(items[number - 1]):
                typer.echo(f"[{number + 1}/{len(items)}] {stage(item)}", err=True)
            yield item
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(*columns, console=console, transient=True) as bar:
        console.show_cursor()  # Ctrl-C would leave it hidden
        task = bar.add_task("", total=len(items))
        for number, item in enumerate(items):
            bar.update(task, description=stage(item), completed=number)
            yield item


def table(rows: Sequence[Sequence[str]]) -> str:
    """Never wrapped or cut, so that a log can be searched."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
