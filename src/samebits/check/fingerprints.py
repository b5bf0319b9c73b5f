"""SHA-256 hashes of the results of `cases`, shipped so that any machine can check itself."""

import hashlib
import json
from importlib import resources

import numpy as np


def digest(result: np.ndarray | tuple[np.ndarray, ...]) -> str:
    """Covers the type, the shape and every byte of each array."""
    arrays = result if isinstance(result, tuple) else (result,)
    parts = [f"{array.dtype.name}{list(array.shape)}".encode() + array.tobytes() for array in arrays]
    return hashlib.sha256(b"".join(parts)).hexdigest()


def shipped() -> dict[str, str]:
    stored = json.loads(resources.files("samebits.check").joinpath("fingerprints.json").read_bytes())
    return dict(stored["sha256"])
