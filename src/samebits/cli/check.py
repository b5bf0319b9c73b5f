"""`samebits check`: this machine's results against the shipped fingerprints."""

import itertools

import typer

import samebits
from samebits.check.cases import CASES
from samebits.check.devices import gpu_names
from samebits.check.fingerprints import mismatch, shipped
from samebits.check.report import as_json
from samebits.cli.verdicts import Status, is_chosen, our_devices, status_of, table, with_progress


def run_check(wanted: list[str] | None, operators: list[str], in_json: bool) -> Status:
    devices, not_checked = our_devices(wanted)
    cases = [case for case in CASES if is_chosen(case.operator, operators)]
    cases.sort(key=lambda case: case.operator)
    fingerprints, failures = shipped(), []
    counts: dict[str, dict[str, dict[str, int]]] = {}
    work = list(itertools.product(devices, cases))
    for device, case in with_progress(work, lambda each: f"{each[1].operator} on {each[0]}"):
        count = counts.setdefault(case.operator, {}).setdefault(device, {"cases": 0, "matching": 0})
        problem = mismatch(case, device, fingerprints[case.name])
        count["cases"] += 1
        count["matching"] += problem is None
        failures += [{"case": case.name, "device": device, "problem": problem}] * (problem is not None)

    status, names = status_of(bool(failures), not_checked), gpu_names(devices)
    if in_json:
        facts = {
            "version": samebits.__version__,
            "devices": devices,
            "gpus": names,
            "not_checked": not_checked,
        }
        typer.echo(as_json({"ok": status == Status.SAME, **facts, "operators": counts, "failures": failures}))
        return status
    rows = [
        [name, *("{matching}/{cases}".format(**each[device]) for device in devices)]
        for name, each in counts.items()
    ]
    lines = [table([["operator", *devices], *rows]), ""] * bool(rows)
    lines += [f"{device} is {name}." for device, name in names.items()]
    lines += ["MISMATCH: {case} on {device} {problem}".format(**failure) for failure in failures]
    lines += [f"Not checked: {line}." for line in not_checked]
    if failures:
        lines.append(
            f"{len(failures)} of {len(work)} results miss their fingerprints: this is a bug in samebits."
        )
    elif work:
        lines.append(f"All {len(cases)} fingerprints match on {' and '.join(devices)}.")
    if not wanted and devices == ["cpu"] and not not_checked:
        lines.append("No GPU is in use here, so none was checked.")
    typer.echo("\n".join(lines))
    return status
