"""`samebits warmup`: fills the compile caches, with a process for each core."""

import collections
import contextlib
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Generator
from typing import Any

import typer

from samebits.cli.verdicts import Status, is_chosen, our_devices, status_of, with_progress
from samebits.ops.registry import RECORDS
from samebits.thread_limit import get_num_threads

MAX_WORKERS = 8  # each holds a compiler, and on a GPU a context too


def run_warmup(wanted: list[str] | None, operators: list[str]) -> Status:
    start, (devices, absent) = time.monotonic(), our_devices(wanted)
    families = collections.defaultdict(list)  # a family's operators share kernels
    for name in sorted(RECORDS):
        if is_chosen(name, operators):
            families[RECORDS[name].family.rpartition(".")[2]].append(name)
    for device in devices:
        for level in _levels() if device == "cpu" else _levels()[:1]:
            with contextlib.closing(
                _answers(["operators", level, device], list(families.values()))
            ) as answers:
                place = f"{device} ({level})" if device == "cpu" else device
                for _ in with_progress([f"{each} on {place}" for each in families], str):
                    next(answers)
    lines = [f"Warmed up {' and '.join(devices)} in {time.monotonic() - start:.0f} s."] if devices else []
    if "cpu" in devices:
        lines.append(_whereabouts())
    typer.echo("\n".join(lines + [f"Not warmed up: {line}." for line in absent]))
    return status_of(False, absent)


def run_warmup_of(function: str) -> Status:
    start = time.monotonic()
    for level in _levels():
        with _worker(["function", level, function], stdout=2) as worker:
            if worker.wait():
                raise typer.Exit(Status.UNUSABLE)
    typer.echo(f"Warmed up what {function} needs in {time.monotonic() - start:.0f} s.\n{_whereabouts()}")
    return status_of(False, [])


def _levels() -> list[str]:
    """All that this processor runs, so that the cache serves lesser ones too."""
    from samebits.runtime.cpu import processor

    return [each.name for each in processor.levels()]


def _whereabouts() -> str:
    from samebits.runtime.cpu import cache

    return f"The CPU's kernels, for {' and '.join(_levels())}, are in {cache.root()}"


def _worker(arguments: list[str], **streams: Any) -> "subprocess.Popen[str]":
    command = [sys.executable, "-P", "-m", "samebits.cli.warmup_worker", *arguments]
    paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    return subprocess.Popen(command, env=os.environ | paths, text=True, **streams)


def _answers(arguments: list[str], jobs: list[list[str]]) -> Generator[None, None, None]:
    """Yields as each job is done. A worker that fails has said why."""
    waiting, outcomes = collections.deque(jobs), queue.SimpleQueue[bool]()

    def attend() -> None:
        try:
            with _worker(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
                assert worker.stdin
                assert worker.stdout
                with contextlib.suppress(IndexError):
                    while job := waiting.popleft():
                        print(*job, file=worker.stdin, flush=True)
                        if not worker.stdout.readline():
                            raise ChildProcessError
                        outcomes.put(True)
        except OSError:
            outcomes.put(False)

    threads = [threading.Thread(target=attend) for _ in jobs[: min(get_num_threads(), MAX_WORKERS)]]
    try:
        for thread in threads:
            thread.start()
        for _ in jobs:
            if not outcomes.get():
                typer.echo("error: a process of the warm-up failed", err=True)
                raise typer.Exit(Status.UNUSABLE)
            yield
    finally:
        waiting.clear()
        for thread in threads:
            thread.join()
