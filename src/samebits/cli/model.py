"""`samebits check-model`: `check_model` on a model that a function of the user's returns."""

import contextlib
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image, ImageOps

from samebits.check.model_report import ModelReport
from samebits.cli.demo import EXAMPLE
from samebits.cli.files import FileError, check_page_name, printable, reading, write_page
from samebits.cli.own_code import own_function
from samebits.cli.verdicts import Status, status_of

MAX_SIDE = 16_384


def run_check_model(
    name: str,
    photos: list[Path],
    size: tuple[int, int],
    options: dict[str, Any],
    html: Path | None,
    in_json: bool,
) -> Status:
    check_page_name(html)
    if not all(1 <= side <= MAX_SIDE for side in size):
        raise typer.BadParameter(f"each side must be from 1 to {MAX_SIDE:,}", param_hint="--size")
    if not find_spec("torch"):
        raise FileError('check-model needs PyTorch: pip install "samebits[cuda]"')
    import torch

    from samebits.torch import check_model

    pixels = [_pixels(path, size) for path in photos or [EXAMPLE.with_suffix(".jpg")]]
    with contextlib.redirect_stdout(sys.stderr):  # what a model prints is no part of the report
        made = _made_by(name)
        if isinstance(made, tuple) and len(made) == 2:
            if photos:
                raise typer.BadParameter(f"{name} returns its own inputs", param_hint="--input")
            model, inputs = made
        elif isinstance(made, torch.nn.Module):
            model, inputs = made.eval(), torch.from_numpy(np.stack(pixels))
        else:
            raise typer.BadParameter(
                f"{name} must return a module, or (model, inputs), got {type(made).__name__}"
            )
        try:
            report = check_model(
                model, inputs, **{key: value for key, value in options.items() if value is not None}
            )
        except (TypeError, ValueError) as error:
            raise typer.BadParameter(str(error)) from None
    assert isinstance(report, ModelReport)
    typer.echo(report.to_json() if in_json else "\n".join(map(printable, str(report).split("\n"))))
    if html is not None:
        write_page(html, report.page())
    return status_of(bool(report.causes), report.not_checked)


def _made_by(name: str) -> Any:
    function = own_function(name)
    try:
        return function()
    except Exception as error:
        raise FileError(f"{name} raised {type(error).__name__}: {error}") from None


def _pixels(path: Path, size: tuple[int, int]) -> np.ndarray:
    """(3, H, W), from 0 to 1."""
    with reading(path):
        try:
            with Image.open(path) as file:
                photo = ImageOps.exif_transpose(file)
        except Image.DecompressionBombError as error:
            raise ValueError(error) from None
        if photo.mode.startswith(("I", "F")):  # which `convert` would clip to white
            raise ValueError("it has more than 8 bits for each value")
        photo = photo.convert("RGB").resize(size)
    return np.ascontiguousarray(np.asarray(photo).transpose(2, 0, 1)) / np.float32(255)
