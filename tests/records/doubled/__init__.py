"""The smallest whole family. `test_layout` adds it to a copy of samebits."""

from samebits.ops.doubled.api import doubled

__all__ = ["doubled"]
