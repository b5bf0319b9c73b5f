"""The benchmark command."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import torch
import typer

from benchmarks import report
from benchmarks.case import Case, Growth
from benchmarks.families import operator_cases
from benchmarks.measure import first_call_seconds, measure, measure_growth
from benchmarks.nms_peers import absent_peers


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def main(
    device: Annotated[
        Device | None, typer.Option(help="Time only this device. Default: each one present.")
    ] = None,
    workloads: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help="A folder of .npz detections. Default: the example."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(help="Time only rows whose operator or input has this text. Repeatable."),
    ] = None,
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "benchmark.json"
    ),
) -> None:
    """Time every operator beside its peers, print a table, and save it as data."""
    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    if device and device not in present:
        raise typer.BadParameter("PyTorch finds no GPU here", param_hint="--device")
    if not output.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {output.parent}", param_hint="--output")
    cases = [
        case
        for case in operator_cases(workloads)
        if any(
            text in f"{'growth ' * isinstance(case, Growth)}{case.operator} {case.name}"
            for text in only or [""]
        )
    ]
    chosen, growing = ([case for case in cases if isinstance(case, kind)] for kind in (Case, Growth))
    if not chosen and not growing:
        raise typer.BadParameter(f"no row matches {only!r}", param_hint="--only")

    runs = []
    for name in [device.value] if device else present:
        if name == "cpu" and absent_peers():
            print(f"Not installed, so not timed: {', '.join(absent_peers())}.\n")
        run = {
            **report.describe(name),
            "first_call_seconds": first_call_seconds(name),
            "rows": [],
            "growth": [],
        }
        runs.append(run)
        print("First `nms`: {cold:.1f} s cold, {warm:.2f} s warm.\n".format(**run["first_call_seconds"]))
        print(shown := report.table(run), end="", flush=True)
        jobs = [("rows", measure, case) for case in chosen if name in case.devices]
        for part, take, case in jobs + [("growth", measure_growth, case) for case in growing]:
            run[part].append(take(case, name))
            print(report.table(run).removeprefix(shown), end="", flush=True)
            shown = report.table(run)
            saved = {"format_version": report.FORMAT_VERSION, "runs": runs}
            output.write_text(json.dumps(saved, indent=1) + "\n")  # a run cut short keeps its rows
        print("\n", *report.under_target(run), "", sep="\n")
    print(f"Saved {output}")


typer.run(main)
