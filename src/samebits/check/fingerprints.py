"""SHA-256 hashes of the results of `cases`, shipped so that any machine can check itself."""

import hashlib
import json
from importlib import resources

import numpy as np

from samebits.check.calls import Call
from samebits.check.cases import Case
from samebits.check.sides import Side


def digest(result: np.ndarray | tuple[np.ndarray, ...]) -> str:
    """Covers the type, the shape and every byte of each array."""
    arrays = result if isinstance(result, tuple) else (result,)
    parts = [f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes() for array in arrays]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def shipped() -> dict[str, str]:
    stored = json.loads(resources.files("samebits.check").joinpath("fingerprints.json").read_bytes())
    return dict(stored["sha256"])


def mismatch(case: Case, device: str, fingerprint: str) -> str | None:
    outcome = Side(case.name, case.function, device=device).run(Call.of(case.arrays(), case.options, None))
    if isinstance(outcome, Exception):
        return f"raised {type(outcome).__name__}: {outcome}"
    found = digest(tuple(held.values for held in outcome.values()))
    return None if found == fingerprint else f"gave {found[:16]}, where {fingerprint[:16]} is due"
