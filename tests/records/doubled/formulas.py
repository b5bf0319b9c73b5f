"""The arithmetic of `doubled`."""

from samebits.formulas.primitives import Value


def twice(value: Value) -> Value:
    return value + value
