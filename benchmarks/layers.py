"""Times each layer beside PyTorch's: `python -m benchmarks.layers --help`."""

import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch.utils._pytree import tree_leaves

from benchmarks import report
from benchmarks.case import Call, LayerCase
from benchmarks.families import family_cases

FORMAT_VERSION = 1
_TURNS = 3
_SECONDS_PER_TURN = {"cpu": 0.02, "cuda": 0.003}
_SECONDS_FOR_THREADS_TO_SLEEP = 0.01  # those of one library would otherwise spin through the other's turn
_MAX_DISTANCE = 1e-3


def _allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


def _turn(call: Call, device: str) -> list[float]:
    wait: Callable[[], None] = torch.cuda.synchronize if device == "cuda" else lambda: None
    time.sleep(_SECONDS_FOR_THREADS_TO_SLEEP * (device == "cpu"))
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _SECONDS_PER_TURN[device]:
        start = time.perf_counter()
        call()
        wait()
        times.append(time.perf_counter() - start)
    return times[1:]


@torch.no_grad()
def measure(case: LayerCase, device: str) -> dict[str, Any]:
    torch.manual_seed(0)
    _allow_tf32(False)
    inputs = case.inputs(device)
    calls = {
        "samebits": functools.partial(case.ours, *inputs),
        "PyTorch": functools.partial(case.peer, *inputs),
    }
    ours, theirs = (tree_leaves(call())[0] for call in calls.values())
    if not (ours - theirs).norm() <= _MAX_DISTANCE * theirs.norm():
        raise SystemExit(f"{case.operator} on {case.name}: samebits and PyTorch disagree")
    del ours, theirs
    if case.has_tf32 and device == "cuda":
        calls["TF32"] = calls["PyTorch"]
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            _allow_tf32(name == "TF32")
            times[name] += _turn(call, device)
    medians = {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}
    facts = {"operator": case.operator, "input": case.name, "group": case.group}
    return {**facts, "goals": case.goals.get(device), "median_us": medians}


def _speed_up(rows: list[dict[str, Any]], peer: str = "PyTorch") -> float:
    return statistics.geometric_mean(row["median_us"][peer] / row["median_us"]["samebits"] for row in rows)


def _line(row: dict[str, Any]) -> str:
    times = " | ".join(report.duration(row["median_us"][name]) for name in ("samebits", "PyTorch"))
    return f"| `{row['operator']}` | {row['input']} | {times} | **{_speed_up([row]):.2f}x** |"


def table(run: dict[str, Any]) -> str:
    """The groups, and then the rows that are in none."""
    versions = ", ".join(f"{name} {run['versions'][name]}" for name in ("torch", _compiler(run)))
    lines, groups = [f"**{run['hardware']}**; {run['date']}; {versions}."], {}
    for row in run["rows"]:
        groups.setdefault(row["group"], []).append(row)
    alone, on_gpu = groups.pop("", []), run["device"] == "cuda"
    if groups:
        lines += ["", "| Products of | Shapes | Geometric mean | Worst | Best |" + " Beside TF32 |" * on_gpu]
        lines.append("|---|--:|--:|--:|--:|" + "--:|" * on_gpu)
        for name, rows in {**groups, "All": [row for row in run["rows"] if row["group"]]}.items():
            each = [_speed_up([row]) for row in rows]
            cells = f"**{_speed_up(rows):.2f}x** | {min(each):.2f}x | {max(each):.2f}x |"
            lines.append(
                f"| {name} | {len(rows)} | {cells}" + (f" {_speed_up(rows, 'TF32'):.2f}x |" if on_gpu else "")
            )
    if alone:
        lines += ["", "| Layer | Input | samebits | PyTorch | Speed-up |", "|---|---|--:|--:|--:|"]
    return "\n".join([*lines, *map(_line, alone)])


def _compiler(run: dict[str, Any]) -> str:
    return "triton" if run["device"] == "cuda" else "numba"


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cuda"
    if torch.cuda.is_available()
    else "cpu",
    family: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    only: Annotated[str, typer.Option(help="Only the rows whose layer, input or group has this text.")] = "",
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "layers.json"
    ),
) -> None:
    """Prints each row as it is timed and a table at the end, and saves the rows as data."""
    if not (cases := family_cases(LayerCase, family, only)):
        raise typer.BadParameter(f"no row matches {only!r}", param_hint="--only")
    run = {**report.describe(device), "rows": []}
    for case in cases:
        run["rows"].append(row := measure(case, device))
        missed = [f"under {goal:g}x" for goal in row["goals"] or () if _speed_up([row]) < goal]
        print(_line(row), *missed[:1], flush=True)
        rows = ",\n".join(map(json.dumps, run["rows"]))  # a run cut short keeps its rows
        head = json.dumps({"format_version": FORMAT_VERSION, **run, "rows": []})
        output.write_text(f"{head.removesuffix(']}')}\n{rows}\n]}}\n")
    print(f"\n{table(run)}\n\nSaved {output}")


if __name__ == "__main__":
    typer.run(main)
