"""SHA-256 hashes of the results of each record's cases, shipped so that any machine can check itself."""

import hashlib
import json
from importlib import resources

import numpy as np

from samebits.check.calls import Call
from samebits.check.variants import Variant
from samebits.core.record import Record
from samebits.core.samples import Case
from samebits.ops.registry import FAMILIES, RECORDS
from samebits.runtime.cpu.subnormals import keeps_subnormals

FILE_NAME = "fingerprints.json"  # in each family's folder
FORMAT_VERSION = 1
CASES = [(record, case) for record in RECORDS.values() for case in record.samples.cases]


def digest(result: np.ndarray | tuple[np.ndarray, ...]) -> str:
    """Covers the type, the shape and every byte of each array."""
    arrays = result if isinstance(result, tuple) else (result,)
    parts = [f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes() for array in arrays]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def shipped() -> dict[str, str]:
    files = [json.loads(resources.files(family).joinpath(FILE_NAME).read_bytes()) for family in FAMILIES]
    return {name: fingerprint for file in files for name, fingerprint in file["sha256"].items()}


@keeps_subnormals
def call_of(case: Case) -> Call:
    sample = case.sample()
    return Call.of(sample.inputs, sample.options, None)


def mismatch(record: Record, case: Case, device: str, fingerprint: str) -> str | None:
    outcome = Variant(case.name, record.function, device=device).run(call_of(case))
    if isinstance(outcome, Exception):
        return f"raised {type(outcome).__name__}: {outcome}"
    found = digest(tuple(held.values for held in outcome.values()))
    return None if found == fingerprint else f"gave {found[:16]}, where {fingerprint[:16]} is due"
