"""The `samebits` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from samebits.cli.demo import run_demo
from samebits.cli.files import FileError
from samebits.cli.nms import Settings, suppress_file
from samebits.ops.options import kill_test, real_number

app = typer.Typer(
    help="Object-detection operators that return the same bits on CPU and GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except FileError as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None


@app.command("demo")
def demo_command(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the picture, as PNG.")] = Path(
        "samebits-demo.png"
    ),
) -> None:
    """Run NMS on a shipped example on each device present, and draw the kept boxes."""
    with _reporting_errors():
        if not run_demo(output):
            raise typer.Exit(1)


@app.command("nms")
def nms_command(
    file: Annotated[Path, typer.Argument(help="Detections: .npz, or COCO results as .json.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Where to save the kept ones, in the same format.")
    ],
    iou: Annotated[float, typer.Option(help="Suppress a box at an IoU greater than this.")] = 0.5,
    score_threshold: Annotated[float | None, typer.Option(help="Keep only scores greater than this.")] = None,
    class_agnostic: Annotated[bool, typer.Option("--class-agnostic", help="Suppress across labels.")] = False,
) -> None:
    """Run NMS on a file of detections, per image and label, keeping all other fields."""
    try:
        kill_test("--iou", iou, "iou", wide=True)
        real_number("--score-threshold", score_threshold or 0.0)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    with _reporting_errors():
        kept, total = suppress_file(file, output, Settings(iou, score_threshold, class_agnostic))
    typer.echo(f"Kept {kept:,} of {total:,} boxes in {output}")
