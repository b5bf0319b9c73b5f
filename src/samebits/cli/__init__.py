"""The `samebits` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from samebits.check.peers import KNOWN
from samebits.cli.audit import Request, run_audit
from samebits.cli.box_forms import Angles, BoxForm
from samebits.cli.check import run_check
from samebits.cli.columns import Columns
from samebits.cli.demo import run_demo
from samebits.cli.diff import run_diff
from samebits.cli.files import FileError, printable
from samebits.cli.interrupts import end_at_once
from samebits.cli.model import run_check_model
from samebits.cli.nms import Settings, suppress_file
from samebits.cli.verdicts import Status, chosen_operators
from samebits.cli.warmup import run_warmup, run_warmup_of
from samebits.core.options import real_number
from samebits.ops.nms.params import overlap_threshold

app = typer.Typer(
    help="Object-detection operators that return the same bits on CPU and GPU.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

Iou = Annotated[float, typer.Option(help="Suppress a box at an IoU greater than this.")]
ScoreThreshold = Annotated[float | None, typer.Option(help="Keep only scores greater than this.")]
ClassAgnostic = Annotated[bool, typer.Option("--class-agnostic", help="Suppress across labels.")]
Labels = Annotated[str | None, typer.Option(help="The array or field that holds the labels, or none.")]
Image = Annotated[str | None, typer.Option(help="The array or field that holds the image ids, or none.")]
Format = Annotated[
    str | None,
    typer.Option(help="The boxes of an .npz: xyxy, xywh, cxcywh, or the rotated cxcywhr, xywhr or xyxyxyxy."),
]
AngleUnit = Annotated[
    Angles | None, typer.Option(help="The unit of rotated boxes' angles. Default: degrees.")
]
Clockwise = Annotated[
    bool, typer.Option("--clockwise", help="Angles turn clockwise, as in OpenCV, Ultralytics and mmrotate.")
]
Devices = Annotated[
    list[str] | None,
    typer.Option("--device", help="cpu, cuda or cuda:N. May be repeated. Default: all here."),
]
Operators = Annotated[list[str] | None, typer.Option("--op", help="Only this operator. May be repeated.")]
Html = Annotated[Path | None, typer.Option(help="Also write the findings as one page.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def main() -> None:
    end_at_once()
    app(prog_name="samebits")


@contextmanager
def _reporting_errors(status: int = 1) -> Iterator[None]:
    try:
        yield
    except FileError as error:
        typer.echo(printable(f"error: {error}"), err=True)
        raise typer.Exit(status) from None


def _settings(
    iou: float,
    score_threshold: float | None = None,
    class_agnostic: bool = False,
    labels: str | None = None,
    image: str | None = None,
    form: BoxForm = BoxForm(),  # noqa: B008
) -> Settings:
    try:
        form.check()
        overlap_threshold("--iou", iou, "iou", float64=True)
        real_number("--score-threshold", score_threshold or 0.0)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    return Settings(iou, score_threshold, class_agnostic, Columns(labels, image, not class_agnostic), form)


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
    iou: Iou = 0.5,
    score_threshold: ScoreThreshold = None,
    class_agnostic: ClassAgnostic = False,
    labels: Labels = None,
    image: Image = None,
    fmt: Format = None,
    angles: AngleUnit = None,
    clockwise: Clockwise = False,
) -> None:
    """Run NMS on a file of detections, per image and label, keeping all other fields."""
    settings = _settings(iou, score_threshold, class_agnostic, labels, image, BoxForm(fmt, angles, clockwise))
    with _reporting_errors():
        kept, total = suppress_file(file, output, settings)
    typer.echo(printable(f"Kept {kept:,} of {total:,} boxes in {output}"))


@app.command("check")
def check_command(devices: Devices = None, operators: Operators = None, in_json: Json = False) -> None:
    """Check every operator on every device here against the shipped fingerprints.

    Exits with 0 if all match, 1 if any does not, and 3 if a device that was asked for is absent.
    """
    raise typer.Exit(run_check(devices, chosen_operators(operators), in_json))


@app.command("warmup")
def warmup_command(
    devices: Devices = None,
    operators: Operators = None,
    run: Annotated[
        str | None, typer.Option(help="module:function, which runs your model. Only what that needs.")
    ] = None,
) -> None:
    """Compile the kernels into the caches on disk, such as while a container is built.

    Exits with 2 if the cache cannot be written, and 3 if a device that was asked for is absent.
    """
    with _reporting_errors(Status.UNUSABLE):
        if run is not None and (devices or operators):
            raise typer.BadParameter("the function chooses its own devices and operators", param_hint="--run")
        if run is not None:
            raise typer.Exit(run_warmup_of(run))
        raise typer.Exit(run_warmup(devices, chosen_operators(operators)))


@app.command("audit")
def audit_command(
    peers: Annotated[
        list[str] | None,
        typer.Argument(help=f"{', '.join(KNOWN)} or module:function. Default: all here."),
    ] = None,
    devices: Devices = None,
    operators: Operators = None,
    files: Annotated[
        list[Path] | None, typer.Option("--input", help="Also run NMS on this .npz. May be repeated.")
    ] = None,
    iou: Annotated[float, typer.Option(help="The IoU threshold for --input.")] = 0.5,
    labels: Labels = None,
    image: Image = None,
    html: Html = None,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Print the evidence too.")] = False,
    in_json: Json = False,
) -> None:
    """Run other implementations on hard inputs, and name the cause of each difference from our reference.

    Exits with 0 if nothing differs, 1 if anything does, and 3 if something that was asked for is absent.
    """
    request = Request(
        peers or [],
        chosen_operators(operators),
        devices,
        files or [],
        _settings(iou).iou_threshold,
        Columns(labels, image),
    )
    with _reporting_errors(Status.UNUSABLE):
        raise typer.Exit(run_audit(request, html, in_json, verbose))


@app.command("check-model")
def check_model_command(
    model: Annotated[str, typer.Argument(help="module:function, which returns a model or (model, inputs).")],
    reproducible: Annotated[bool, typer.Option("--reproducible", help="Run inside reproducible().")] = False,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", help="May be repeated. Default: the CPU, and a GPU if any."),
    ] = None,
    batch_sizes: Annotated[
        list[int] | None,
        typer.Option("--batch-size", help="May be repeated. Default: 1, or 2 for one image."),
    ] = None,
    threads: Annotated[list[int] | None, typer.Option(help="May be repeated. Default: 1 and 4.")] = None,
    repeats: Annotated[int, typer.Option(help="How often to run it unchanged.")] = 2,
    photos: Annotated[
        list[Path] | None, typer.Option("--input", help="A photo. May be repeated. Default: the demo's.")
    ] = None,
    size: Annotated[tuple[int, int], typer.Option(help="The width and height that photos get.")] = (640, 416),
    html: Html = None,
    in_json: Json = False,
) -> None:
    """Say why a PyTorch model's detections change with the device, the batch size, the threads or the run.

    Exits with 0 if nothing differs, 1 if anything does, and 3 if something could not be checked.
    """
    options = {
        "reproducible": reproducible,
        "devices": devices or None,
        "batch_sizes": batch_sizes or None,
        "threads": threads or None,
        "repeats": repeats,
    }
    with _reporting_errors(Status.UNUSABLE):
        raise typer.Exit(run_check_model(model, photos or [], size, options, html, in_json))


@app.command("diff")
def diff_command(
    a: Annotated[Path, typer.Argument(help="Detections before NMS, as .npz.")],
    b: Annotated[
        Path, typer.Argument(help="The same detections in any order, from another device or precision.")
    ],
    iou: Iou = 0.5,
    score_threshold: ScoreThreshold = None,
    class_agnostic: ClassAgnostic = False,
    labels: Labels = None,
    image: Image = None,
    in_json: Json = False,
    multi_label: Annotated[
        bool, typer.Option("--multi-label", help="Of scores for each class, take all and not only the best.")
    ] = False,
    fmt: Format = None,
    angles: AngleUnit = None,
    clockwise: Clockwise = False,
) -> None:
    """Say why each detection that NMS keeps from only one of two files is kept there.

    Exits with 0 if both keep the same detections, and 1 if not.
    """
    settings = _settings(iou, score_threshold, class_agnostic, labels, image, BoxForm(fmt, angles, clockwise))
    with _reporting_errors(Status.UNUSABLE):
        raise typer.Exit(run_diff((a, b), settings, multi_label, in_json))
