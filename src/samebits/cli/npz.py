"""Detections in a NumPy archive: `boxes`, `scores`, and optionally `labels`, `image` and other arrays."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from samebits.core.operands import receive_boxes

MAX_UNPACKED_BYTES = 4 * 2**30

# Columns under these names would silently play no part, and boxes would be lost across images or labels.
_LOOKALIKES = {
    "labels": ("label", "classes", "class_id", "class_ids", "category_id", "category_ids", "idxs"),
    "image": ("images", "image_id", "image_ids", "image_index", "batch_index"),
}


class NpzDetections:
    def __init__(self, path: Path) -> None:
        self._arrays = _read_arrays(path)
        for name in ("boxes", "scores"):
            if name not in self._arrays:
                raise ValueError(f"there is no array named {name!r}, only {list(self._arrays)}")
        self.boxes = receive_boxes("boxes", self._arrays["boxes"]).data
        self.scores = self._arrays["scores"]
        self.images = self._numbered("image")
        self.labels = self._numbered("labels")

    def column(self, name: str) -> np.ndarray | None:
        return self._arrays.get(name)

    def write(self, rows: np.ndarray, stream: BinaryIO) -> None:
        """Arrays with a row per box keep `rows`, and the others are copied."""
        with zipfile.ZipFile(stream, "w") as archive:  # np.savez would take some array names for its options
            for name, array in self._arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    per_box = array.shape[:1] == (len(self.boxes),)
                    np.lib.format.write_array(member, array[rows] if per_box else array, allow_pickle=False)

    def _numbered(self, name: str) -> np.ndarray:
        """The column's distinct values, counted from 0."""
        shape = (len(self.boxes),)
        column = self._arrays.get(name)
        if column is None:
            for other, array in self._arrays.items():
                if other.strip().lower() in (name, *_LOOKALIKES[name]) and array.shape == shape:
                    raise ValueError(f"there is an array {other!r} but none named {name!r}: rename it")
            return np.zeros(shape, np.int64)
        if column.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, one value per box, got {column.shape}")
        return np.unique(column, return_inverse=True)[1]


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_UNPACKED_BYTES:
                raise ValueError(f"it unpacks to {size:,} bytes, and the limit is {MAX_UNPACKED_BYTES:,}")
            return {name.removesuffix(".npy"): _read_array(archive, name) for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"not a readable .npz archive: {error}") from None


def _read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    try:
        with archive.open(name) as member:
            return np.asarray(np.lib.format.read_array(member, allow_pickle=False))
    except (ValueError, MemoryError, TokenError) as error:
        raise ValueError(f"{name!r} is not a plain array of numbers or text: {error}") from None
