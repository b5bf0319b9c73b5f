"""Writes the fingerprints of new cases: `python -m tools.fingerprints`."""

import json
from importlib import resources
from pathlib import Path

from samebits.check.fingerprints import CASES, FILE_NAME, FORMAT_VERSION, digest, mismatch


def main() -> None:
    """Each is that of the reference's result, and the CPU's kernels must agree. None is ever replaced."""
    for record, case in CASES:
        path = Path(str(resources.files(record.family))) / FILE_NAME
        known = json.loads(path.read_bytes())["sha256"] if path.exists() else {}
        if case.name in known:
            continue
        inputs, options, _ = case.sample()
        known[case.name] = digest(record.reference(*inputs, **options))
        if problem := mismatch(record, case, "cpu", known[case.name]):
            raise SystemExit(f"{case.name}: the kernels disagree with the reference. They {problem}.")
        path.write_text(json.dumps({"format_version": FORMAT_VERSION, "sha256": known}, indent=2) + "\n")
        print(f"Added {case.name}")


if __name__ == "__main__":
    main()
