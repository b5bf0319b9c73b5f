"""`samebits check`: this machine's results against the shipped fingerprints."""

import typer

import samebits
from samebits.check.devices import gpu_names
from samebits.check.fingerprints import CASES, mismatch, shipped
from samebits.check.report import as_json
from samebits.cli.verdicts import Status, is_chosen, our_devices, status_of, table, with_progress


def run_check(wanted: list[str] | None, operators: list[str], in_json: bool) -> Status:
    devices, not_checked = our_devices(wanted)
    cases = [(record, case) for record, case in CASES if is_chosen(record.name, operators)]
    cases.sort(key=lambda each: each[0].name)
    fingerprints, failures = shipped(), []
    counts: dict[str, dict[str, dict[str, int]]] = {}
    work = [(device, *each) for device in devices for each in cases]
    for device, record, case in with_progress(work, lambda each: f"{each[1].name} on {each[0]}"):
        count = counts.setdefault(record.name, {}).setdefault(device, {"cases": 0, "matching": 0})
        problem = mismatch(record, case, device, fingerprints[case.name])
        count["cases"] += 1
        count["matching"] += problem is None
        if problem is not None:
            failures.append({"case": case.name, "device": device, "problem": problem})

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
    lines = [table([["operator", *devices], *rows]), ""] if rows else []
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
