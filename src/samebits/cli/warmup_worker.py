"""A process of `samebits warmup`, which compiles for one level of instructions."""

import sys

import typer

from samebits.check.variants import Variant
from samebits.check.warmup import warming_calls
from samebits.cli.files import FileError, printable
from samebits.cli.interrupts import end_at_once
from samebits.cli.own_code import own_function
from samebits.ops.registry import RECORDS
from samebits.runtime.cpu import cache


def _serve(device: str) -> None:
    """Reads lines of operators' names, and answers each."""
    for line in sys.stdin:
        for record in map(RECORDS.__getitem__, line.split()):
            for call in warming_calls(record):
                outcome = Variant(record.name, record.function, device=device).run(call)
                if device == "cpu":
                    _check_cache()
                elif isinstance(outcome, OSError):
                    raise FileError(f"cannot write Triton's cache: {outcome}. Set TRITON_CACHE_DIR")
                if isinstance(outcome, Exception):
                    raise outcome
        print("done", flush=True)


def _run(name: str) -> None:
    own_function(name)()
    if not any(each.startswith("samebits.ops.") and each.endswith(".backend") for each in list(sys.modules)):
        raise FileError(f"{name} ran none of samebits' operators or layers. It must run the model too")
    _check_cache()


def _check_cache() -> None:
    """Ordinary calls do without a cache that cannot be written. Here it is the whole point."""
    try:
        cache.mark_warmed_up()
    except OSError as error:
        raise FileError(
            f"cannot write the cache in {error.filename}: {error.strerror}. Set SAMEBITS_CACHE_DIR"
        ) from None


def main(task: str, level: str, subject: str) -> None:
    end_at_once()
    cache.choose_level(level)
    try:
        (_serve if task == "operators" else _run)(subject)
    except (FileError, typer.BadParameter) as error:
        sys.exit(printable(f"error: {error}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
