"""An audit as text and as JSON."""

from samebits.check.audit import AGREEMENT, Audit, Row
from samebits.check.devices import gpu_names
from samebits.check.report import as_data, as_json, as_lines
from samebits.check.trial import counted
from samebits.cli.verdicts import table


def audit_text(audit: Audit, verbose: bool) -> str:
    lines = []
    for row in audit.rows if verbose else ():
        for difference in row.differences:
            lines += [f"{row.operator}, {row.exercise}", *as_lines(difference), ""]
    several = len(audit.devices) > 1
    cells = [["peer", "operator", "input", *audit.devices] + ["devices agree"] * several]
    for row in (
        each for peer in audit.versions for each in _folded([row for row in audit.rows if row.peer == peer])
    ):
        causes = [", ".join(row.causes.get(device, ["not checked"])) or "same" for device in audit.devices]
        cells.append(
            [row.peer, row.operator, row.exercise, *causes] + [AGREEMENT[row.devices_agree]] * several
        )
    return "\n".join(lines + [table(cells), ""] * bool(audit.rows) + audit.notes())


def _folded(rows: list[Row]) -> list[Row]:
    """Those in which nothing differs become one."""
    differing, same = [row for row in rows if row.differences], [row for row in rows if not row.differences]
    if len(same) < 2:
        return differing + same
    operators = {row.operator for row in same}
    operator = counted(len(operators), "operator") if len(operators) > 1 else same[0].operator
    exercise = f"{len(same)} other inputs" if differing else f"all {len(same)} inputs"
    return [*differing, same[0]._replace(operator=operator, exercise=exercise)]


def audit_json(audit: Audit, ok: bool) -> str:
    rows = [
        {
            "peer": row.peer,
            "op": row.operator,
            "input": row.exercise,
            "causes": row.causes,
            "devices_agree": row.devices_agree,
            "findings": list(map(as_data, row.differences)),
        }
        for row in audit.rows
    ]
    machine = {"peers": audit.versions, "devices": audit.devices, "gpus": gpu_names(audit.devices)}
    return as_json({"ok": ok, **machine, "not_checked": audit.not_checked, "rows": rows})
