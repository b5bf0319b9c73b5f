"""`samebits warmup`: fills the compile caches."""

import itertools
import time

import typer

from samebits.check.sides import Side
from samebits.check.warmup import warming_calls
from samebits.cli.files import FileError
from samebits.cli.verdicts import Status, is_chosen, our_devices, status_of, with_progress


def run_warmup(wanted: list[str] | None, operators: list[str]) -> Status:
    start, (devices, absent) = time.monotonic(), our_devices(wanted)
    folder = _writable_cache() if "cpu" in devices else None
    calls = [each for each in warming_calls() if is_chosen(each.operator, operators)]
    for device, each in with_progress(
        list(itertools.product(devices, calls)), lambda each: f"{each[1].operator} on {each[0]}"
    ):
        outcome = Side(each.operator, each.function, device=device).run(each.call)
        if isinstance(outcome, Exception):
            raise outcome
    lines = [f"Warmed up {' and '.join(devices)} in {time.monotonic() - start:.0f} s."] * bool(devices)
    lines += [f"The CPU's kernels are in {folder}"] * bool(folder)
    typer.echo("\n".join(lines + [f"Not warmed up: {line}." for line in absent]))
    return status_of(False, absent)


def _writable_cache() -> str:
    """Ordinary calls do without a cache that cannot be written. Here it is the whole point."""
    from samebits.cpu import cache

    try:
        return str(cache.writable_folder())
    except OSError as error:
        raise FileError(
            f"cannot write the cache in {error.filename}: {error.strerror}. Set SAMEBITS_CACHE_DIR"
        ) from None
