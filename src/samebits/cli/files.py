"""What the commands share in handling files."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import typer

from samebits.cli.interrupts import cleaning_up


class FileError(Exception):
    """A file cannot be used. The message names the file and the cause."""


def printable(text: str) -> str:
    """Names and labels come from files, and must not reach a terminal as its commands."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def warn_of(path: Path, doubts: list[str]) -> None:
    for doubt in doubts:
        typer.echo(printable(f"warning: {path}: {doubt}"), err=True)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Puts the file's name to what goes wrong in reading it, or in using its content."""
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (TypeError, ValueError) as error:
        raise FileError(f"{path}: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file beside `path` that takes its place only once it is whole."""
    target = Path(os.path.realpath(path))  # a link stays a link
    partial = target.parent / f".samebits-{uuid.uuid4().hex}.partial"
    try:
        if target.exists() and not target.is_file():
            raise FileError(f"cannot write {path}: it is not a regular file")
        with cleaning_up():
            stream = partial.open("xb")
            try:
                with stream:
                    if target.exists():
                        shutil.copymode(target, partial)
                    yield stream
                    stream.flush()
                    os.fsync(stream.fileno())
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None


def check_page_name(path: Path | None) -> None:
    """Before the work, so that it is not lost to a slip."""
    if path is not None and path.suffix.lower() not in (".html", ".htm"):
        raise FileError(f"{path}: the name must end in .html")
    if path is not None and not path.parent.is_dir():
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")


def write_page(path: Path, page: bytes) -> None:
    with replacing(path) as stream:
        stream.write(page)
    typer.echo(printable(f"Wrote {path}"), err=True)
