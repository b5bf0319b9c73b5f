"""`samebits warmup`: fills the compile caches."""

import time

import typer

from samebits.check.variants import Variant
from samebits.check.warmup import warming_calls
from samebits.cli.files import FileError
from samebits.cli.verdicts import Status, is_chosen, our_devices, status_of, with_progress
from samebits.ops.registry import RECORDS


def run_warmup(wanted: list[str] | None, operators: list[str]) -> Status:
    start, (devices, absent) = time.monotonic(), our_devices(wanted)
    folder = _writable_cache() if "cpu" in devices else None
    chosen = [RECORDS[name] for name in sorted(RECORDS) if is_chosen(name, operators)]
    calls = [(record, call) for record in chosen for call in warming_calls(record)]
    work = [(device, *each) for device in devices for each in calls]
    for device, record, call in with_progress(work, lambda each: f"{each[1].name} on {each[0]}"):
        outcome = Variant(record.name, record.function, device=device).run(call)
        if device == "cpu":
            _writable_cache()
        elif isinstance(outcome, OSError):
            raise FileError(f"cannot write Triton's cache: {outcome}. Set TRITON_CACHE_DIR")
        if isinstance(outcome, Exception):
            raise outcome
    lines = [f"Warmed up {' and '.join(devices)} in {time.monotonic() - start:.0f} s."] if devices else []
    if folder:
        lines.append(f"The CPU's kernels are in {folder}")
    typer.echo("\n".join(lines + [f"Not warmed up: {line}." for line in absent]))
    return status_of(False, absent)


def _writable_cache() -> str:
    """Ordinary calls do without a cache that cannot be written. Here it is the whole point."""
    from samebits.runtime.cpu import cache

    try:
        return str(cache.writable_folder())
    except OSError as error:
        raise FileError(
            f"cannot write the cache in {error.filename}: {error.strerror}. Set SAMEBITS_CACHE_DIR"
        ) from None
